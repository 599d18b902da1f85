"""Keeps models loaded, and answers calls to them. Nothing here depends on a web framework.

A *call* is one request for predictions, draws or suggestions. `dispatch` has `kinds` parse it, gets
its model from `registry`, which keeps models in `cache`, and sends a costly call to a `helper`
process.
"""
