"""Converts other libraries' GPs to GP specs, and wraps a model for BoTorch.

A converter reads a trained model into *drafts*, which are specs under construction (`drafts`), and
pairs them with the model's own predictions (`source`). `check` then finishes the specs, and refuses
them unless they reproduce those predictions. See docs/importing.md.
"""
