"""Processes that do tasks or are kept running, and how none outlives its parent."""
