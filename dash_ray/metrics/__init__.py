"""Scores of an ensemble. Shapes are in the names: M members, N images, K classes."""
