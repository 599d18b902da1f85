"""What users bring as data: inputs, bounds, datasets and table files."""
