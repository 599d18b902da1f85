"""A model's graphs: what they compute, and running them."""
