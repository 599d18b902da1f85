"""The way of a job: submission -> catalog -> queue -> worker -> attempt -> child -> catalog."""
