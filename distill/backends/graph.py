"""A computation as plain data: steps in order, for any back end to carry out or write down."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.backends.symbols import Op, Symbol, in_order

Compiled: TypeAlias = Callable[[Floats], list[NDArray[Any]]]  # From N x d points to the outputs.


class Step(NamedTuple):
    """As a `Symbol`, with each operand as the position of an earlier step."""

    op: Op
    operands: tuple[int, ...]
    width: int
    dtype: Any
    detail: Any

    @property
    def shape(self) -> tuple[int, ...]:
        """Of a constant or a parameter."""
        return tuple(self.detail.shape if self.op is Op.CONSTANT else self.detail[1])


class Output(NamedTuple):
    """`shape` is that of one point's part of a step. None marks a constant, which keeps its own."""

    step: int
    shape: tuple[int, ...] | None


@dataclass(frozen=True)
class Graph:
    """The first step is the input, N x d."""

    steps: tuple[Step, ...]
    outputs: Mapping[str, Output]

    @classmethod
    def of(cls, x: Symbol, outputs: Mapping[str, tuple[Symbol, tuple[int, ...] | None]]) -> Self:
        """With only the steps that the outputs need, and each of those once."""
        steps: list[Step] = []
        known: dict[tuple[Any, ...], int] = {}
        position: dict[Symbol, int] = {}
        for symbol in in_order([x, *(value for value, _ in outputs.values())]):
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
    return array.shape, hashlib.sha256(array.ravel().data).digest()
