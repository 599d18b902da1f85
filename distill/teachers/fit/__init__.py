"""Fits a prior and a noise variance to rows. Start at `search.py`."""
