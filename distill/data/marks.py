"""Applies the keywords `log` and `integer` to columns, and checks those columns' values."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from distill.backends.ops import Floats
from distill.data.inputs import Inputs
from distill.data.numbers import require_positive
from distill.errors import InvalidInput
from distill.records import brief, unknown


def marked(
    inputs: Inputs, outputs: Sequence[str], log: Any, integer: Any, field: str = ""
) -> tuple[Inputs, tuple[bool, ...]]:
    """Return `inputs` with their `log` and `integer` flags set, and each output's `log` flag."""
    logs = listed_names(log, (*inputs.names, *outputs), f"{field}log", "input or output")
    whole = listed_names(integer, inputs.names, f"{field}integer", "input")
    items = []
    for item in inputs.items:
        marks = {"log": item.name in logs, "integer": item.name in whole}
        for mark, given in marks.items():
            if given and (item.levels or (item.date and mark == "log")):
                kind = "categorical" if item.levels else "a date"
                raise InvalidInput(f"{field}{mark}: the input {brief(item.name)} is {kind}")
        items.append(item.model_copy(update=marks))
    return Inputs(tuple(items)), tuple(name in logs for name in outputs)


def log_names(inputs: Inputs, outputs: Sequence[str], logs: Sequence[bool]) -> tuple[str, ...]:
    """Return the names of the inputs and outputs that are flagged `log`."""
    return (*(inputs.names[i] for i in inputs.logs), *compress(outputs, logs))


def require_positive_outputs(
    y: Floats, names: Sequence[str], logs: Sequence[bool], field: str
) -> None:
    for j in np.flatnonzero(logs).tolist():
        require_positive(y[:, j], f"{field}[{names[j]!r}]")


def fractions_in(inputs: Inputs, x: Floats) -> Iterator[str]:
    """Yield a warning for each `integer` input that holds a fraction."""
    for item, column in zip(inputs.items, x.T, strict=True):
        if item.integer and len(odd := column[column % 1 != 0]):
            yield f"x[{brief(item.name)}] is listed in `integer`, but holds {odd[0]:.10g}"


def listed_names(given: Any, known: Sequence[str], field: str, kind: str) -> list[str]:
    """Return one name or several as a list. Raise for a name that is not `known`."""
    if given is None:
        return []
    several = hasattr(given, "__iter__") and not isinstance(given, str)
    names = list(given) if several else [given]
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise InvalidInput(f"{field}: {unknown(kind, name, known)}")
    return names
