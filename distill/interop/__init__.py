"""Other libraries' GPs as specs, and a model as a BoTorch model. See docs/importing.md."""
