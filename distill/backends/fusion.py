"""Records the formulas that run along all centres as one step each, for the C core."""

import numpy as np

from distill.backends.graph import Graph
from distill.backends.ops import Profile, Tensor
from distill.backends.symbols import Op, Symbol
from distill.backends.tracer import Tracer


class FusingTracer(Tracer):
    """The tracer of the graphs that answer predictions. Exports keep to the plain operations."""

    def radial(self, squared: Tensor, profile: Profile) -> Tensor:
        # The derivative of a profile of degree 0 is singular, and so is no profile.
        if not isinstance(squared, Symbol) or profile.degree == 0:
            return super().radial(squared, profile)
        # An expanded square ends by adding the point's own norm, which then needs no pass.
        is_expanded = squared.op is Op.ADD and squared.operands[1].width == 1
        terms = squared.operands if is_expanded else (squared, 0.0)
        return squared.apply(Op.PROFILE, *terms, detail=profile)

    def odds(self, covariance: Tensor, variances: Tensor) -> Tensor:
        if not isinstance(covariance, Symbol):
            return super().odds(covariance, variances)
        return covariance.apply(Op.ODDS, covariance, variances)


def unfused(graph: Graph, xp: Tracer | None = None) -> Graph:
    """Return the same computation in plain operations, for a runtime other than the C core."""
    xp, symbols = xp or Tracer(graph.steps[0].width, np.float64), list[Symbol]()
    for op, positions, width, dtype, detail in graph.steps:
        operands = tuple(symbols[i] for i in positions)
        match op, operands:
            case Op.PROFILE, (a, b):
                symbols.append(xp.radial(a + b, detail))
            case Op.ODDS, (a, b):
                symbols.append(xp.odds(a, b))
            case Op.ODDS_SLOPE, (a, b):
                left = b - a * a
                symbols.append((2.0 * a / left) * (b / left))
            case _:
                symbols.append(Symbol(op, operands, width, dtype, detail))
    outputs = {name: (symbols[step], shape) for name, (step, shape) in graph.outputs.items()}
    return Graph.of(symbols[0], outputs)
