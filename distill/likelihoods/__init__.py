"""How measurements relate to the latent function. Start at `base.py`."""
