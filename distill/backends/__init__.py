"""The array operations in which formulas are written, and each way of carrying them out."""
