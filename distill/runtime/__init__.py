"""A model's graphs: what they compute, running them, and their ONNX file."""
