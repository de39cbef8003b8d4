"""A module for each way of storing images. Each turns its layout into a Source."""
