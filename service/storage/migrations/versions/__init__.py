"""Each change of schema has one file here. What a released one does must never change."""
