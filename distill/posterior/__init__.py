"""The formulas of Gaussian posteriors over latent functions. Start at `base.py`."""
