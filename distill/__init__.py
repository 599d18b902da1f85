"""Distil a Gaussian process into a neural linear model."""
