"""The radial network for the variance, beside a kernel mean. Start at `candidates.py`."""
