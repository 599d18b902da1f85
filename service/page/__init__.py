"""The web page's files, and a model's report as one file."""
