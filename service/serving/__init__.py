"""Loaded models, and the calls that they answer. Nothing here knows of a web framework.

The way of a call: dispatch -> calls -> registry -> cache, and for a costly one, a helper.
"""
