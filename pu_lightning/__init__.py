"""Calibrated image classifiers from few labels and a big unlabeled pile."""
