"""The networks of earlier releases. Stored ones still answer, but none is trained any more."""
