"""From a posterior to ONNX, and running it."""
