"""A job goes submission -> catalog -> queue -> worker -> attempt -> tasks -> catalog."""
