"""Gaussian posteriors over functions: the teacher, the students, and their updates."""
