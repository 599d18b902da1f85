"""Traces what depends on pending observations as parameters, so that the graph can be reused.

The arrays of k observations are padded with zeros to the next of a few sizes. The factor that
whitens them is padded too, so the padding adds exactly nothing. Tracing again then only collects
the new arrays: what no observation changes is cached, and derivatives need not be taken again.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from distill.backends.fusion import FusingTracer
from distill.backends.ops import Floats, Ops, Tensor
from distill.backends.symbols import Op, Symbol

# Padded sizes double from the first of these to the second, and then grow by the second. Each new
# size costs a new graph.
_LEAST_ROOM, _LARGEST_STEP = 32, 256


class Reusable(FusingTracer):
    """A tracer for one set of students. Start each trace with `again`."""

    def __init__(self, inputs: int, network_dtype: Any) -> None:
        super().__init__(inputs, network_dtype)
        self.parameters: list[Floats] = []
        self._settled: dict[object, Any] = {}

    def again(self) -> Self:
        """Return a tracer with this cache and no parameters, so threads may trace at once."""
        fresh = type(self)(self.x.width, self._network_dtype)
        fresh.x, fresh._settled = self.x, self._settled
        return fresh

    @property
    def observing(self) -> Ops:
        return _Observing(self)

    def observed(self, value: Floats, axes: tuple[int, ...]) -> Tensor:
        rows, columns = value.shape
        shape = (_room(rows) if 0 in axes else rows, _room(columns) if 1 in axes else columns)
        padded = np.zeros(shape)
        padded[:rows, :columns] = value
        self.parameters.append(padded)
        return Symbol(Op.PARAMETER, (), shape[1], np.float64, (len(self.parameters) - 1, shape))

    def settled(self, formula: Callable[..., Any], x: Tensor, **options: bool) -> Any:
        if (key := (formula, *options.items())) not in self._settled:
            self._settled[key] = formula(self, x, **options)
        return self._settled[key]


class _Observing(FusingTracer):
    def __init__(self, tracer: Reusable) -> None:
        super().__init__(tracer.x.width, np.float64)
        self._tracer = tracer

    @property
    def plain(self) -> Ops:
        return self._tracer

    def across(self, x: Tensor) -> Tensor:
        return self._tracer.observed(x.T, (1,))

    def squared_distance(self, a: Tensor, b: Tensor, *, rough: bool = False) -> Tensor:
        centres = self.across(b)
        return a.apply(Op.DISTANCE, a, centres, width=centres.width)


def _room(count: int) -> int:
    step = min(max(1 << (count - 1).bit_length(), _LEAST_ROOM), _LARGEST_STEP)
    return -(-count // step) * step
