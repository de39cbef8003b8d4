"""Accurate, calibrated deep ensembles from labelled images."""
