"""Reads the keywords `input_constraints` and `steps`, which say what settings can be run."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from distill import limits
from distill.data.inputs import Inputs, require_distinct
from distill.data.numbers import LARGEST, floats
from distill.errors import InvalidInput
from distill.records import Record, brief

_MOST_TERMS_SHOWN = 12  # A message spells out this many terms of a sum.

_Number = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]


def _as_weights(given: Any) -> Any:
    """Give each input in a list of names the weight 1."""
    if hasattr(given, "to_dict"):
        return given.to_dict()
    names = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        require_distinct(names, "its inputs")
        return dict.fromkeys(names, 1.0)
    if not isinstance(given, Mapping):
        raise ValueError(f"expected a list of inputs, or {{input: weight}}, got {brief(given)}")
    return given


class InputConstraint(Record):
    """The condition `min <= sum of weight * input <= max`, in the user's units."""

    sum: Annotated[dict[str, _Number], BeforeValidator(_as_weights, list[str] | dict[str, float])]
    min: _Number | None = None
    max: _Number | None = None
    found: bool = Field(False, description="Whether it was found in the rows, and not stated.")
    rounding: float = Field(
        0.0, ge=0, le=LARGEST, description="How far a point may miss it, as rounded rows do."
    )

    @model_validator(mode="after")
    def _require_a_condition(self) -> Self:
        if not any(self.sum.values()):
            raise ValueError("`sum` needs an input with a weight other than 0")
        if self.min is None and self.max is None:
            raise ValueError("needs `min`, `max` or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min:.10g}) is above max ({self.max:.10g})")
        return self

    @property
    def expression(self) -> str:
        """The sum as it is written by hand, such as "a - 2 b"."""
        terms = [
            ("- " if weight < 0 else "+ ") + (f"{abs(weight):.6g} " if abs(weight) != 1 else "") + n
            for n, weight in self.sum.items()
        ]
        if len(terms) > _MOST_TERMS_SHOWN:
            terms[_MOST_TERMS_SHOWN - 1 : -1] = ["+ ..."]
        return " ".join(terms).removeprefix("+ ")

    def __str__(self) -> str:
        if self.min is None or self.min == self.max:
            return f"{self.expression} {'<=' if self.min is None else '='} {self.max:.10g}"
        if self.max is None:
            return f"{self.expression} >= {self.min:.10g}"
        return f"{self.min:.10g} <= {self.expression} <= {self.max:.10g}"


def parse_constraints(
    given: Any, inputs: Inputs, field: str = "input_constraints"
) -> tuple[InputConstraint, ...] | None:
    """Check the constraints that a user states. None stays None, which differs from `[]`."""
    if given is None:
        return None
    listed = [given] if isinstance(given, Mapping) and given else given
    if not isinstance(listed, list | tuple):
        raise InvalidInput(
            f'{field}: expected a list of {{"sum": [inputs], "min": low, "max": high}}, '
            f"got {brief(given)}"
        )
    limits.require(len(listed), limits.INPUT_CONSTRAINTS, field)
    constraints = tuple(InputConstraint.parse(one, f"{field}[{i}]") for i, one in enumerate(listed))
    for i, constraint in enumerate(constraints):
        for name in constraint.sum:
            _numeric_position(inputs, name, f"{field}[{i}].sum")
    return constraints


def names_in(given: Any) -> list[str]:
    """Return the inputs that constraints name, before those have been validated."""
    listed = given if isinstance(given, list | tuple) else [given]
    sums = (one.get("sum") for one in listed if isinstance(one, Mapping))
    names = (name for one in sums if isinstance(one, list | tuple | Mapping) for name in one)
    return [name for name in names if isinstance(name, str)]


def renamed(given: Any, name_of: Callable[[Any], str]) -> Any:
    """Rename the inputs in constraints that have not been validated yet."""
    if isinstance(given, list | tuple):
        return [renamed(one, name_of) for one in given]
    terms = given.get("sum") if isinstance(given, Mapping) else None
    if not isinstance(terms, list | tuple | Mapping):
        return given
    names = list(map(name_of, terms))
    require_distinct(names, "input_constraints")
    weights = terms.values() if isinstance(terms, Mapping) else [1.0] * len(names)
    return {**given, "sum": dict(zip(names, weights, strict=True))}


def with_steps(inputs: Inputs, given: Any, field: str = "steps") -> Inputs:
    """Return `inputs` with the spacings that the mapping `given` states."""
    if given is None:
        return inputs
    if not isinstance(given, Mapping):
        raise InvalidInput(f"{field}: expected {{input name: step}}, got {brief(given)}")
    items = list(inputs.items)
    for name, value in given.items():
        i, where = _numeric_position(inputs, name, field), f"{field}[{brief(name)}]"
        if value is None:
            continue
        step = floats(value, where)
        if step.ndim or step <= 0 or isinstance(value, bool):
            raise InvalidInput(f"{where}: expected a number above 0, got {brief(value)}")
        if items[i].integer and step % 1:
            raise InvalidInput(f"{where}: the input is listed in `integer`, got {step:g}")
        items[i] = items[i].model_copy(update={"step": float(step)})
    return Inputs(tuple(items))


def _numeric_position(inputs: Inputs, name: object, field: str) -> int:
    position = inputs.position(name, field)
    if inputs.items[position].levels:
        raise InvalidInput(f"{field}: the input {brief(name)} is categorical")
    return position
