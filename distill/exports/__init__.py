"""A model for use elsewhere: as an ONNX file, a C file or a CasADi function."""
