"""Exports a model as an FMI 2.0 unit. Start at `archive.py`, and see docs/fmu.md."""
