"""The set of inputs on which a model is trained, judged and searched. Start at `domain.py`."""
