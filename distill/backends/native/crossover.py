"""Estimates the number of points beyond which ONNX Runtime is quicker than the C core.

The estimate is counted and not timed, so that a call always takes the same runtime and gives the
same digits. Costs are in multiply-adds of the core's float32 product. `python -m
benchmarks.prediction` times both runtimes.
"""

import math

from distill.backends.counting import step_cost
from distill.backends.graph import Graph
from distill.backends.native import _core
from distill.backends.symbols import Op

_DISPATCH_COST = 50_000  # ONNX Runtime spends this much on each step of each call.
# The matrix of a larger product does not fit in the processor's cache. The core reads it again for
# every few points, which slows it by this factor, whereas ONNX Runtime seldom does.
_CACHED_OPERATIONS = 2**21
_UNCACHED_FACTOR = 1.4
# ONNX Runtime's products take this share of the core's time where it has wider vectors than the
# core: with AVX-512, or where the core has to use its portable code.
_WIDER_VECTORS_FACTOR = 0.65


def most_points(graph: Graph) -> float:
    """Return the most points for which the core runs `graph` quicker than ONNX Runtime does.

    ONNX Runtime has a fixed cost for each call. For each point it gains on large matrix products,
    and takes twice as long over every other step.
    """
    onnx_factor = _WIDER_VECTORS_FACTOR if _core.HAS_AVX512 or not _core.HAS_AVX2 else 1.0
    steps = [step for step in graph.steps if step.operands]
    gain = 0.0  # This is what ONNX Runtime saves on each point.
    for step in steps:
        operations = step_cost(step, graph.steps[step.operands[0]].width)
        if step.op in (Op.PRODUCT, Op.TRIANGULAR):
            core_factor = _UNCACHED_FACTOR if operations > _CACHED_OPERATIONS else 1
            gain += operations * (core_factor - onnx_factor)
        else:
            gain -= operations
    return _DISPATCH_COST * len(steps) / gain if gain > 0 else math.inf
