"""From how many points on ONNX Runtime is quicker than the core.

It is counted, not timed, so that the same call always gives the same digits. Costs are in
multiply-adds of the core's float32 product. `python -m benchmarks.prediction` times both sides.
"""

import math

from distill.backends.counting import operations_in
from distill.backends.graph import Graph
from distill.backends.native import _core
from distill.backends.symbols import Op

_DISPATCH = 50_000  # For each of ONNX Runtime's steps, in each call.
# A product that leaves the cache is read again for every few points, and in ONNX Runtime seldom.
_CACHED_OPERATIONS, _UNCACHED = 2**21, 1.4
_WIDER_VECTORS = 0.65  # ONNX Runtime's products with AVX-512, or against the portable path.


def most_points(graph: Graph) -> float:
    """ONNX Runtime gains on large products, and takes twice as long over every other step."""
    theirs = _WIDER_VECTORS if _core.HAS_AVX512 or not _core.HAS_AVX2 else 1.0
    steps, gain = [step for step in graph.steps if step.operands], 0.0
    for step in steps:
        operations = operations_in(step, graph.steps[step.operands[0]].width)
        if step.op in (Op.PRODUCT, Op.TRIANGULAR):
            gain += operations * ((_UNCACHED if operations > _CACHED_OPERATIONS else 1) - theirs)
        else:
            gain -= operations
    return _DISPATCH * len(steps) / gain if gain > 0 else math.inf
