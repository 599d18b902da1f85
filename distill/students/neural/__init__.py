"""Training a network on the functional KL. Start at `descent.py`."""
