"""The network that learns the mean too, at a cost that no teacher changes. See `candidate.py`."""
