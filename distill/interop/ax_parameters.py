"""Describes Ax's parameters and their constraints as a GP spec does."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from ax.core.parameter import ParameterType, RangeParameter

from distill.backends.ops import Floats

_EVEN = 1e-9  # Values whose gaps differ by less than this share are evenly spaced.
_FEWEST_STEPPED = 3  # Any two values are evenly spaced, so they stay a choice.


@dataclass(frozen=True)
class AxParameter:
    """How one of Ax's parameters is encoded in the inputs of its BoTorch model.

    Attributes:
        definition: Ax's own parameter object.
        values: the values of a choice, or the two ends of a range.
        columns: the model's input columns that depend on the parameter.
        table: what those columns hold, with one row for each of `values`.
    """

    definition: Any
    values: list[Any]
    columns: list[int]
    table: Floats

    @cached_property
    def is_range(self) -> bool:
        """Whether it is a numeric input. Ax turns a range with a `step_size` into a choice."""
        if isinstance(self.definition, RangeParameter):
            return True
        is_number = self.definition.parameter_type in (ParameterType.INT, ParameterType.FLOAT)
        if not is_number or len(self.values) < _FEWEST_STEPPED or len(self.columns) != 1:
            return False
        modelled = np.log(self.values) if self.is_log else np.array(self.values)
        gaps, slopes = np.diff(self.values), np.diff(self.table[:, 0]) / np.diff(modelled)
        return all(np.ptp(one) <= _EVEN * abs(one[0]) for one in (gaps, slopes))

    @property
    def is_log(self) -> bool:
        """Whether the model sees its logarithm. Ax may index a choice that has a log scale."""
        if not getattr(self.definition, "log_scale", False):
            return False
        return len(self.values) == 2 or not np.allclose(np.diff(self.table, 2, axis=0), 0)

    @property
    def is_integer(self) -> bool:
        return bool(self.definition.parameter_type is ParameterType.INT)

    @property
    def bounds(self) -> list[float]:
        return [min(self.values), max(self.values)]

    @property
    def step(self) -> float | None:
        """The spacing of a range's settings, if it has one."""
        if not isinstance(self.definition, RangeParameter):
            return float(f"{np.ptp(self.values) / (len(self.values) - 1):.12g}")
        digits = self.definition.digits
        return None if digits is None or self.is_integer else float(10**-digits)

    @property
    def levels(self) -> list[Any]:
        return list(map(as_cell, self.values))

    @property
    def line(self) -> tuple[float, float]:
        """The `(start, slope)` that give a range's value, or its log, from its column."""
        first, *_, last = np.log(self.values) if self.is_log else self.values
        slope = (last - first) / (self.table[-1, 0] - self.table[0, 0])
        return first - slope * self.table[0, 0], slope

    def sample(self, rng: np.random.Generator) -> Any:
        """Return a random value, which for a range is uniform in the model's own scale."""
        if not isinstance(self.definition, RangeParameter):
            return self.values[rng.integers(len(self.values))]
        start, slope = self.line
        value = start + slope * rng.uniform(*self.table[:, 0])
        value = math.exp(value) if self.is_log else float(value)
        value = round(value) if self.is_integer else value
        return self.definition.cast(min(max(value, self.definition.lower), self.definition.upper))


def input_fields(parameters: Sequence[AxParameter]) -> dict[str, Any]:
    """Return the fields of a spec that describe these inputs."""
    ranges = {one.definition.name: one for one in parameters if one.is_range}
    return {
        "categories": {one.definition.name: one.levels for one in parameters if not one.is_range},
        "log": [name for name, one in ranges.items() if one.is_log],
        "integer": [name for name, one in ranges.items() if one.is_integer],
        "bounds": {name: one.bounds for name, one in ranges.items()},
        "steps": {name: one.step for name, one in ranges.items() if one.step},
    }


def as_input_constraint(constraint: Any) -> dict[str, Any]:
    weights = {name: float(weight) for name, weight in constraint.constraint_dict.items()}
    bound = float(constraint.bound)
    is_equality = getattr(constraint, "is_equality", False)  # Ax 1.1 has inequalities only.
    return {"sum": weights, "min": bound if is_equality else None, "max": bound}


def as_cell(value: Any) -> Any:
    """Return a parameter's value as a spec holds it. A spec's levels are numbers or text."""
    return str(value) if isinstance(value, bool) else value
