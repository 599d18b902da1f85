"""The posteriors that students are fitted to, and how they are fitted. Start at `base.py`."""
