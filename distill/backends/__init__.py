"""The array operations in which formulas are written, and the back ends that carry them out.

`numpy_ops` and `torch_ops` compute at once. `tracer` instead records `symbols`, from which a
`graph` is made for the C core (`native`), for ONNX, for C source or for CasADi.
"""
