"""The network that learns its mean too, at a cost that no teacher changes. Start at `plan.py`."""
