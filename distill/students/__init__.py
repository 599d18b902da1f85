"""What a model answers with, and how it learns. Start at `base.py`, then `choice.py`."""
