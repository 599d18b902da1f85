"""The fidelity report: how closely a student follows its teacher. Start at `measure.py`."""
