"""What a student learns from. Start at `base.py`."""
