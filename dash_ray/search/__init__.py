"""What a search tries, keeps and picks. It needs no Ray."""
