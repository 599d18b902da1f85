"""Traces a model's posteriors into graphs, and runs them."""
