"""Levels that are numbers, which a graph or a tensor may give by index or by value."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

import numpy as np

from distill.backends.ops import Floats, Ops, Tensor
from distill.data.inputs import Input, Inputs, Level
from distill.data.numbers import LARGEST, is_number
from distill.errors import InvalidInput
from distill.records import brief

Levels: TypeAlias = Literal["index", "value"]
# For each input that is given by value, by its position: the index that each value stands for.
Codes: TypeAlias = Mapping[int, Mapping[float, int]]

_SHOWN = 5  # Levels in a warning, so that it fits on a line or two.


def codes_for(inputs: Inputs, levels: Levels | None) -> Codes:
    """It leaves out text, and numbers that are their own indices, as nothing changes for them."""
    return {i: _codes(inputs.items[i]) for i in _ambiguous(inputs)} if levels == "value" else {}


def index_warnings(inputs: Inputs) -> list[str]:
    """What someone who has not chosen `levels` must be told. Its length is bounded."""
    if not (found := _ambiguous(inputs)):
        return []
    item, others = inputs.items[found[0]], len(found) - 1
    values = [f"{value:g}" for value in map(_value, item.levels or ()) if value is not None]
    shown = ", ".join(values[:_SHOWN] + ["..."] * (len(values) > _SHOWN))
    more = f" and {others} more" * bool(others)
    return [
        f"a level is read as its index from 0, not as the number that it is, in {brief(item.name)} "
        f"({shown}){more}; set levels to 'value' to give the numbers themselves, or to 'index' "
        "to confirm"
    ]


def as_indices(xp: Ops, x: Tensor, codes: Codes, width: int) -> Tensor:
    """`x` with each value in `codes` as its level's index, and with -1 for what is no level."""
    for position, table in codes.items():
        column = np.eye(width)[position]
        found = xp.equal(xp.columns(x, [position]), xp.constant(list(table)))
        index = found @ xp.constant(np.array(list(table.values()))[:, None] + 1.0) - 1.0
        x = x * xp.constant(1 - column) + index * xp.constant(column)
    return x


def in_float32(codes: Codes, inputs: Inputs) -> Codes:
    """For a graph whose input cannot tell a value from its rounding."""
    single = {}
    for position, table in codes.items():
        with np.errstate(over="ignore"):
            single[position] = {float(np.float32(value)): i for value, i in table.items()}
        if len(set(single[position].values())) < inputs.level_counts[position]:
            raise InvalidInput(
                f"levels: float32 cannot tell the levels of {brief(inputs.names[position])} apart "
                "by 'value'; use 'index'"
            )
    return single


def has_known_levels(x: Floats, inputs: Inputs) -> bool:
    return all(np.isin(x[:, i], range(inputs.level_counts[i])).all() for i in inputs.categorical)


def _ambiguous(inputs: Inputs) -> list[int]:
    """The inputs with a level that is a number other than its index."""
    return [
        position
        for position, item in enumerate(inputs.items)
        if any(_value(level) not in (None, i) for i, level in enumerate(item.levels or ()))
    ]


def _codes(item: Input) -> dict[float, int]:
    levels = item.levels or ()
    exact = {value: i for i, value in enumerate(map(_value, levels)) if value is not None}
    if len(exact) < len(levels):
        raise InvalidInput(
            f"levels: 'value' needs the levels of {brief(item.name)} to be distinct numbers, but "
            f"they are {brief(levels)}; use 'index'"
        )
    # A float32 tensor cannot hold 0.1, so its nearest number counts, if that is no other level's.
    with np.errstate(over="ignore"):
        single = np.array(list(exact), np.float32).tolist()
    rounded = {
        near: i
        for near, (value, i) in zip(single, exact.items(), strict=True)
        if not value.is_integer() and near and single.count(near) == 1
    }
    return rounded | exact


def _value(level: Level) -> float | None:
    """Text that spells a number counts, since `predict` takes that number for it too."""
    return float(level) if is_number(level) and abs(float(level)) <= LARGEST else None
