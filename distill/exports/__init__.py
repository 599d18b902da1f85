"""A model for use elsewhere: as a file, or as a CasADi function. Start at `exporters.py`."""
