"""Finds the rows that the option `robust` leaves out. Start at `finding.py`."""
