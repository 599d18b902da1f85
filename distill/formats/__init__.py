"""The files that a model is stored in."""
