"""Traces what depends on pending observations as parameters, so that the graph can be reused.

The arrays of k observations are padded with zeros to the next of a few sizes. The factor that
whitens them is padded too, so the padding adds exactly nothing. Tracing again then only collects
the new arrays: what no observation changes is cached, and derivatives need not be taken again.
"""

from collections.abc import Callable
from copy import copy
from typing import Any, Self

import numpy as np

from distill.backends.fusion import FusingTracer
from distill.backends.ops import Floats, Ops, Tensor
from distill.backends.symbols import Op, Symbol

# Padded sizes double from the first of these to the second, and then grow by the second. Each new
# size costs a new graph.
_LEAST_ROOM, _LARGEST_STEP = 32, 256


class Reusable(FusingTracer):
    """A tracer for one set of students. Start each trace with `again`.

    Without `expands`, distances are sums of squared differences, which second derivatives need.
    """

    def __init__(self, inputs: int, network_dtype: Any, *, expands: bool = True) -> None:
        super().__init__(inputs, network_dtype)
        self.parameters: list[Floats] = []
        self.room: int | None = None
        self._expands = expands
        self._settled: dict[object, Any] = {}

    def again(self) -> Self:
        """Return a tracer with this cache and no parameters, so threads may trace at once."""
        fresh = copy(self)
        fresh.parameters = []
        return fresh

    @property
    def observing(self) -> Ops:
        return Observing(self, lambda x: self.observed(x.T, (1,)))

    def with_room(self, rows: int | None) -> Self:
        view = copy(self)
        view.room = rows
        return view

    def observed(self, value: Floats, axes: tuple[int, ...]) -> Tensor:
        shape = [self.room or room_for(n) if i in axes else n for i, n in enumerate(value.shape)]
        padded = np.zeros(shape)
        padded[: len(value), : value.shape[1]] = value
        self.parameters.append(padded)
        return parameter(len(self.parameters) - 1, padded.shape)

    def settled(self, formula: Callable[..., Any], x: Tensor, **options: Any) -> Any:
        if (key := (formula, *options.items())) not in self._settled:
            self._settled[key] = formula(self, x, **options)
        return self._settled[key]

    @property
    def _may_expand(self) -> bool:
        return self._expands


class Observing(FusingTracer):
    """Traces a formula of two sets of points. `across` gives the second set's as a parameter."""

    def __init__(self, plain: FusingTracer, across: Callable[[Tensor], Symbol]) -> None:
        super().__init__(plain.x.width, np.float64)
        self._plain, self._across = plain, across

    @property
    def plain(self) -> Ops:
        return self._plain

    def across(self, x: Tensor) -> Tensor:
        return self._across(x)

    def squared_distance(self, a: Tensor, b: Tensor, *, rough: bool = False) -> Tensor:
        centres = self.across(b)
        return a.apply(Op.DISTANCE, a, centres, width=centres.width)


def parameter(position: int, shape: tuple[int, ...]) -> Symbol:
    return Symbol(Op.PARAMETER, (), shape[1], np.float64, (position, shape))


def room_for(count: int) -> int:
    """Return the size to which the arrays of `count` observations are padded."""
    step = min(max(1 << (count - 1).bit_length(), _LEAST_ROOM), _LARGEST_STEP)
    return -(-count // step) * step
