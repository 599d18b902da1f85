"""What users bring as data: inputs, bounds and datasets."""
