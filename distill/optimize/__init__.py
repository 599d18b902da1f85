"""Bayesian optimisation: where to measure next. It needs no torch. Start at `suggest.py`."""
