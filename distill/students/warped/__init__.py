"""Kernel units on learned coordinates, for a teacher without a kernel. Start at `plan.py`."""
