"""Takes a source to a tuple of output groups, and revises them. Start at `distil.py`."""
