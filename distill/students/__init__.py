"""The students that a model answers with, and their training. Start at `selection.py`."""
