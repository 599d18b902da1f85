"""Holds inputs, bounds and datasets, the rules that give columns their roles, and stored arrays."""
