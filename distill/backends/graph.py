"""A traced computation as plain data: a list of steps that any back end can run or write out."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.backends.symbols import Op, Symbol, topological_order

# A compiled graph maps N x d points to a list of the graph's outputs.
Compiled: TypeAlias = Callable[[Floats], list[NDArray[Any]]]


class Engine(Protocol):
    """A graph that is ready to run, once its parameters are given."""

    def given(self, parameters: Sequence[Floats] = ()) -> Compiled: ...


class Step(NamedTuple):
    """One operation. It has the fields of a `Symbol`, but its operands are positions of steps."""

    op: Op
    operands: tuple[int, ...]
    width: int
    dtype: Any
    detail: Any

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array, for a step that is a constant or a parameter."""
        return tuple(self.detail.shape if self.op is Op.CONSTANT else self.detail[1])


class Output(NamedTuple):
    """One output of a graph.

    Attributes:
        step: the position of the step that computes it.
        shape: its shape for one point, or None for a constant, which has no axis of points.
    """

    step: int
    shape: tuple[int, ...] | None


@dataclass(frozen=True)
class Graph:
    """Steps in an order in which they can be run, and named outputs. Step 0 is the N x d input."""

    steps: tuple[Step, ...]
    outputs: Mapping[str, Output]

    @classmethod
    def of(cls, x: Symbol, outputs: Mapping[str, tuple[Symbol, tuple[int, ...] | None]]) -> Self:
        """Build the graph from the input `x` to `outputs`, which are symbols with their shapes.

        Steps that no output needs are left out, and equal steps are merged.
        """
        steps: list[Step] = []
        known: dict[tuple[Any, ...], int] = {}
        position: dict[Symbol, int] = {}
        for symbol in topological_order([x, *(value for value, _ in outputs.values())]):
            operands = tuple(position[operand] for operand in symbol.operands)
            step = Step(symbol.op, operands, symbol.width, symbol.dtype, symbol.detail)
            key = step._replace(detail=digest(step.detail)) if step.op is Op.CONSTANT else step
            position[symbol] = known.setdefault(key, len(steps))
            if position[symbol] == len(steps):
                steps.append(step)
        named = {name: Output(position[value], shape) for name, (value, shape) in outputs.items()}
        return cls(tuple(steps), named)

    def symbols(self) -> list[Symbol]:
        """Return each step as a symbol, from which a larger graph can be made."""
        symbols: list[Symbol] = []
        for op, operands, width, dtype, detail in self.steps:
            symbols.append(Symbol(op, tuple(symbols[i] for i in operands), width, dtype, detail))
        return symbols


def digest(array: NDArray[Any]) -> tuple[Any, ...]:
    """Return a hashable key that is equal for arrays of equal shape and bytes."""
    return array.shape, hashlib.sha256(array.ravel().data).digest()
