"""A sparse GP on learned coordinates, for a teacher without a kernel. Start at `candidate.py`."""
