"""The array operations as ONNX nodes. What involves no input is computed at once, by NumPy."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from onnx import helper

from distill.backends.graph import Graph, Symbol, width_of
from distill.backends.numpy_ops import NUMPY, NumpyOps
from distill.backends.ops import Tensor

# Expanding |a - b|^2 loses eps |b|^2, which must stay under a noise-free teacher's variance.
_LARGEST_EXPANDED_SQUARE = 1e3
_FEWEST_EXPANDED_DIMENSIONS = 3
_STRIP = 128


class Tracer(NumpyOps):
    """Builds `graph` from its input `x`. Networks run in `network_dtype`, the rest in float64."""

    def __init__(self, inputs: int, network_dtype: Any) -> None:
        self.graph = Graph()
        self.x = Symbol(self.graph, "x", inputs)
        self._network_dtype = network_dtype

    def symbol(self, value: Tensor) -> Symbol:
        """`value` with a row for each point, even if it is a constant."""
        if isinstance(value, Symbol):
            return value
        first = self.columns(self.x, [0])
        shape = Symbol(self.graph, self.graph.node("Shape", first.name), 1)
        return self.x.apply("Expand", np.reshape(value, (1, -1)), shape)

    def to_network(self, x: Tensor) -> Tensor:
        return self._cast(x, self._network_dtype)

    def from_network(self, x: Tensor) -> Tensor:
        return self._cast(x, np.float64)

    def affine(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if not isinstance(x, Symbol):
            return super().affine(x, weight, bias)
        result = x.apply("Gemm", x, weight, bias, width=len(bias))
        return result.derived(x, lambda g: g @ weight.T)

    def times_upper(self, x: Tensor, upper: Tensor) -> Tensor:
        """In strips that skip the zeros, laid out as ONNX Runtime reads them quickest."""
        if not isinstance(x, Symbol) or x.width <= _STRIP:
            return x @ upper
        spans = [range(a, min(a + _STRIP, x.width)) for a in range(0, x.width, _STRIP)]
        strips = [np.asfortranarray(upper[: span.stop, span]) for span in spans]

        def pullback(g: Tensor) -> Tensor:
            total = self.columns(g, spans[0]) @ strips[0].T
            for span, strip in zip(spans[1:], strips[1:], strict=True):
                part = self.columns(g, span) @ strip.T
                earlier = total + self.columns(part, range(span.start))
                total = self.concat([earlier, self.columns(part, span)])
            return total

        result: Symbol = self.concat([self.columns(x, range(len(s))) @ s for s in strips])
        return replace(result, sources=[(x, pullback)])

    def by_rows(self, function: Callable[[Tensor], Tensor], x: Tensor, width: int) -> Tensor:
        return function(x)

    def exp(self, x: Tensor) -> Tensor:
        return _unary("Exp", x, NUMPY.exp, lambda y: y)

    def log(self, x: Tensor) -> Tensor:
        return _unary("Log", x, NUMPY.log, lambda y: 1.0 / x)

    def sqrt(self, x: Tensor) -> Tensor:
        return _unary("Sqrt", x, NUMPY.sqrt, lambda y: 0.5 / y)

    def inverse_square(self, x: Tensor) -> Tensor:
        if not isinstance(x, Symbol):
            return super().inverse_square(x)
        inverse = x.apply("Reciprocal", x)
        y = x.apply("Mul", inverse, inverse)
        return y.derived(x, lambda g: g * (-2.0 * y * inverse))

    def sin(self, x: Tensor) -> Tensor:
        return _unary("Sin", x, NUMPY.sin, lambda y: self.sin(x + math.pi / 2))

    def tanh(self, x: Tensor) -> Tensor:
        return _unary("Tanh", x, NUMPY.tanh, lambda y: 1.0 - y * y)

    def silu(self, x: Tensor) -> Tensor:
        if not isinstance(x, Symbol):
            return super().silu(x)
        gate = self._sigmoid(x)
        y = x.apply("Mul", x, gate)
        return y.derived(x, lambda g: g * (gate + y - y * gate))

    def softplus(self, x: Tensor) -> Tensor:
        if not isinstance(x, Symbol):
            return super().softplus(x)
        if x.dtype == np.float32:
            y = x.apply("Softplus", x)
        else:  # ONNX Runtime has no float64 Softplus.
            tail = self.log(1.0 + self.exp(-1.0 * x.apply("Abs", x)))
            y = x.apply("Add", self.maximum(x, 0.0), tail)
        # Not ONNX Runtime's Sigmoid, whose float32 error is absolute: small values would be lost.
        return y.derived(x, lambda g: g * self.exp(x - y))

    def round(self, x: Tensor) -> Tensor:
        return x.apply("Round", x) if isinstance(x, Symbol) else super().round(x)

    def maximum(self, a: Tensor, b: Tensor) -> Tensor:
        return self._choose("Max", a, b) or super().maximum(a, b)

    def minimum(self, a: Tensor, b: Tensor) -> Tensor:
        return self._choose("Min", a, b) or super().minimum(a, b)

    def equal(self, a: Tensor, b: Tensor) -> Tensor:
        if (like := _first_symbol(a, b)) is None:
            return super().equal(a, b)
        return like.apply("Cast", like.apply("Equal", a, b), to=_onnx_type(like.dtype))

    def fill(self, x: Tensor, value: float) -> Tensor:
        return np.full((1, 1), value) if isinstance(x, Symbol) else super().fill(x, value)

    def sum_squares(self, x: Tensor) -> Tensor:
        if not isinstance(x, Symbol):
            return super().sum_squares(x)
        return x.apply("ReduceSumSquare", x, width=1, axes=[1]).derived(x, lambda g: 2.0 * g * x)

    def columns(self, x: Tensor, which: Sequence[int]) -> Tensor:
        if not isinstance(x, Symbol):
            return super().columns(x, which)
        which = list(which)
        if which == list(range(x.width)):
            return x
        if which == list(range(which[0], which[-1] + 1)):
            ends = (self.graph.constant([i], np.int64) for i in (which[0], which[-1] + 1, 1))
            name = self.graph.node("Slice", x.name, *ends)
        else:
            name = self.graph.node("Gather", x.name, self.graph.constant(which, np.int64), axis=1)
        result = Symbol(self.graph, name, len(which), x.dtype)
        return result.derived(x, lambda g: g @ np.eye(x.width)[which])

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        if (like := _first_symbol(*parts)) is None:
            return super().concat(parts)
        widths = [width_of(part) for part in parts]
        result = like.apply("Concat", *map(self.symbol, parts), width=sum(widths), axis=1)
        for part, end in zip(parts, np.cumsum(widths), strict=True):
            span = range(end - width_of(part), end)
            result.derived(part, lambda g, span=span: self.columns(g, span))  # type: ignore[misc]
        return result

    def squared_distance(self, a: Tensor, b: Tensor, *, rough: bool = False) -> Tensor:
        if not isinstance(a, Symbol):
            return super().squared_distance(a, b)
        centre = b.mean(axis=0)
        norms = NUMPY.sum_squares(b - centre).T
        wide = a.width >= _FEWEST_EXPANDED_DIMENSIONS
        if wide and not rough and norms.max() <= _LARGEST_EXPANDED_SQUARE:
            a = a - centre
            return self.affine(a, -2 * (b - centre).T, norms[0]) + self.sum_squares(a)
        differences = (self.columns(a, [i]) - b[:, i] for i in range(a.width))
        return reduce(operator.add, (difference * difference for difference in differences))

    def _sigmoid(self, x: Symbol) -> Symbol:
        if x.dtype == np.float32:
            return x.apply("Sigmoid", x)
        # ONNX Runtime fuses `x * Sigmoid(x)` into an operator that some releases lack in float64.
        return 1.0 / (1.0 + x.apply("Exp", self.minimum(-1.0 * x, 700.0)))

    def _cast(self, x: Tensor, dtype: Any) -> Tensor:
        if not isinstance(x, Symbol) or x.dtype == dtype:
            return x
        result = Symbol(self.graph, self.graph.node("Cast", x.name, to=_onnx_type(dtype)), x.width)
        result.dtype = dtype
        return result.derived(x, lambda g: self._cast(g, x.dtype))

    def _choose(self, op: str, a: Tensor, b: Tensor) -> Symbol | None:
        """The larger or smaller of two values. At a tie the derivative goes to `a`."""
        if (like := _first_symbol(a, b)) is None:
            return None
        result: Symbol = like.elementwise(
            op, a, b, lambda g: g * self.equal(result, a), lambda g: g * (1 - self.equal(result, a))
        )
        return result


def _unary(
    op: str, x: Tensor, on_constant: Callable[[Tensor], Tensor], slope: Callable[[Symbol], Symbol]
) -> Tensor:
    """`slope` gives the derivative from the result."""
    if not isinstance(x, Symbol):
        return on_constant(x)
    y = x.apply(op, x)
    return y.derived(x, lambda g: g * slope(y))


def _first_symbol(*values: Tensor) -> Symbol | None:
    return next((value for value in values if isinstance(value, Symbol)), None)


def _onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
