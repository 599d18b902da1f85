"""The HTTP service, its background worker and the command line."""
