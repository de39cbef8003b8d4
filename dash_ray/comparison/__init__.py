"""Several methods on the same splits and seeds, and which is better. It needs no Ray."""
