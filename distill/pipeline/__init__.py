"""A task, from its source to a model. Start at `distil.py`."""
