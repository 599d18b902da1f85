"""Converts between a categorical input's levels that are numbers and their indices."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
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


def codes_for(inputs: Inputs, levels: Levels | None) -> Codes:
    """Return the codes of the inputs whose levels go by value and differ from their indices.

    Unless `levels` is "index", levels that are all distinct numbers go by value. Other levels go
    by index, and are refused if one of their numbers could be taken for another level's index.
    """
    if levels == "index":
        return {}
    tables = {i: _codes(inputs.items[i], levels) for i in inputs.categorical}
    return {i: table for i, table in tables.items() if table}


def values_taken(inputs: Inputs, codes: Codes) -> dict[int, list[float]]:
    """Return the numbers that each categorical input accepts, by the input's position."""
    return {i: list(codes.get(i, range(inputs.level_counts[i]))) for i in inputs.categorical}


def indices_of(x: Floats, inputs: Inputs, levels: Levels | None, field: str) -> Floats:
    """Return `x` (`... x d`) with each level as its index. Raise for a number that is no level."""
    codes = codes_for(inputs, levels)
    x = x.copy() if codes else x
    for position, taken in values_taken(inputs, codes).items():
        column, item = x[..., position], inputs.items[position]
        if not (known := np.isin(column, taken)).all():
            expected = "one" if position in codes else "the index, from 0, of one"
            raise InvalidInput(
                f"{field}: {brief(item.name)} takes {expected} of the levels {brief(item.levels)}, "
                f"got {column[~known][0]}",
                code="unknown_level",
            )
        if position in codes:
            values, indices = np.array(sorted(codes[position].items())).T
            x[..., position] = indices[np.searchsorted(values, column)]
    return x


def as_indices(xp: Ops, x: Tensor, codes: Codes, width: int) -> Tensor:
    """Replace each value in `codes` by its level's index, and what is no level by -1."""
    for position, table in codes.items():
        column = np.eye(width)[position]
        found = xp.equal(xp.columns(x, [position]), xp.constant(list(table)))
        index = found @ xp.constant(np.array(list(table.values()))[:, None] + 1.0) - 1.0
        x = x * xp.constant(1 - column) + index * xp.constant(column)
    return x


def in_float32(codes: Codes, inputs: Inputs) -> Codes:
    """Round the values in `codes` to float32. Raise if two levels then have the same one."""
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


@lru_cache(256)  # The service asks on every call of the inference protocol.
def _codes(item: Input, levels: Levels | None) -> dict[float, int]:
    """Return the index for each value of one input, or nothing if the input goes by index."""
    values = [_value(level) for level in item.levels or ()]
    misplaced = [value for i, value in enumerate(values) if value not in (None, i)]
    if not misplaced:
        return {}
    exact = {value: i for i, value in enumerate(values) if value is not None}
    if len(exact) < len(values):
        if levels is None and set(misplaced).isdisjoint(range(len(values))):
            return {}
        raise InvalidInput(
            f"levels: to go by value, the levels of {brief(item.name)} must be distinct numbers, "
            f"but they are {brief(item.levels)}; set levels to 'index', and give each level as "
            "its position in that list, from 0"
        )
    # A float32 tensor cannot hold 0.1, so its nearest number counts, if that is no other level's.
    with np.errstate(over="ignore"):
        single = np.array(list(exact), np.float32).tolist()
    counts = Counter(single)
    rounded = {
        near: i
        for near, (value, i) in zip(single, exact.items(), strict=True)
        if not value.is_integer() and near and counts[near] == 1
    }
    return rounded | exact


def _value(level: Level) -> float | None:
    """Return a level's number. Text that spells one counts, since `predict` accepts it too."""
    return float(level) if is_number(level) and abs(float(level)) <= LARGEST else None
