"""The one training loop. It needs no Ray."""
