"""From rows to a prior and a noise variance. Start at `search.py`."""
