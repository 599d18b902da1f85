"""The rows that `robust` leaves out. Start at `finding.py`."""
