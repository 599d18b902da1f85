"""The files that a model is stored in. `upgrade.py` holds all knowledge of earlier versions."""
