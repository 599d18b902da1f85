"""A test inside an ONNX file of whether its runtime computes with enough digits.

OpenVINO accepts float64 tensors but computes them in float32, and on some processors it computes
float32 tensors in 16 bits. A GP's sums cancel, so its answers can then be off by many stds.
"""

import math

import numpy as np

from distill.backends.graph import Graph
from distill.backends.tracer import Tracer

PRECISE = "precise"

# The test's sum leaves this residual, which is far above the type's rounding and far below the next
# coarser type's.
_RESIDUALS = {np.float64: 2.0**-38, np.float32: 2.0**-16}
_EXPONENTS = (0.3, -0.2)  # Any two numbers will do that both 16 bits and float32 must round.


def with_precision_check(graph: Graph) -> Graph:
    """Add the output `PRECISE`, which is true if the runtime has the precision of the input's type.

    With `t` either 0 or 1, it computes `w0 exp(t + a) + w1 exp(t + b)`, whose weights make it
    `residual exp(t)`. Coarser constants, functions or products leave rounding error in its place.
    Since `t` depends on the point, an optimiser cannot work the test out ahead in other arithmetic.
    """
    symbols = graph.symbols()
    x, (a, b) = symbols[0], _EXPONENTS
    xp, residual = Tracer(x.width, x.dtype, x.dtype), _RESIDUALS[x.dtype]
    t = xp.equal(xp.columns(x, [0]), 0.0)
    weights = np.array([[1.0], [(residual - math.exp(a)) / math.exp(b)]])
    total = xp.exp(t + np.array([a, b])) @ weights
    precise = xp.within(total, np.array([residual / 2]), np.array([4 * residual]))
    outputs = {name: (symbols[i], shape) for name, (i, shape) in graph.outputs.items()}
    return Graph.of(x, outputs | {PRECISE: (precise, ())})
