"""Questions that take many predictions: draws, uncertain inputs and sensitivity."""
