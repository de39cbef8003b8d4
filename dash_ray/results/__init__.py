"""What runs and searches leave in their folders."""
