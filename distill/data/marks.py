"""Applies the keywords `log`, `integer` and `binary` to columns, and checks their values."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.data import frames
from distill.data.failed_runs import is_word
from distill.data.inputs import Inputs
from distill.data.numbers import cells, is_missing, require_binary, require_positive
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


def boolean_columns(y: Any) -> list[int]:
    """Return the positions of the columns of `y` that hold nothing but booleans and gaps."""
    if isinstance(y, Mapping):
        columns = [cells(column, "y") for column in y.values()]
    elif frames.is_frame(y):
        columns = [frames.column(y, label) for label in frames.labels(y)]
    else:
        array = np.array(y, object) if isinstance(y, list | tuple) else cells(y, "y")
        columns = list(array.T) if array.ndim == 2 else [array]

    def is_boolean(column: NDArray[Any]) -> bool:
        if column.dtype.kind != "O":
            return column.dtype.kind == "b"
        values = [cell for cell in column.flat if not (is_missing(cell) or is_word(cell))]
        return bool(values) and all(isinstance(cell, bool | np.bool_) for cell in values)

    return [j for j, column in enumerate(columns) if is_boolean(column)]


def binary_names(
    given: Any, booleans: Sequence[int], outputs: Mapping[str, Floats], logs: Sequence[str]
) -> tuple[str, ...]:
    """Return the pass/fail outputs: those `given`, or else those at the positions `booleans`."""
    listed = listed_names(given, list(outputs), "binary", "output")
    is_binary = (
        name in listed or (given is None and j in booleans) for j, name in enumerate(outputs)
    )
    names = tuple(compress(outputs, is_binary))
    for name in names:
        if name in logs:
            raise InvalidInput(f"log: the output {brief(name)} is pass/fail")
        require_binary(outputs[name], f"y[{name!r}]")
    return names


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
