"""The Python client of the HTTP service. See docs/client.md."""

from distill.client.answers import Job, Observed, ServedPrediction, ServedSuggestion, Trial
from distill.client.calls import Client

__all__ = ["Client", "Job", "Observed", "ServedPrediction", "ServedSuggestion", "Trial"]
