"""The network for the variance, beside kernel units for the mean. Start at `plans.py`."""
