"""The methods of the paper and the notebook, to compare with. Start at `training.py`."""
