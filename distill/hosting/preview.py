"""Shows how a file would be read, before a job is started."""

from typing import TYPE_CHECKING, Any

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.data.dataset import Dataset
from distill.data.inputs import Input
from distill.data.selection import OR_NAME_INPUTS
from distill.errors import InvalidInput, prefix_errors
from distill.hosting.sources import TableChoices
from distill.records import brief
from distill.teachers.spec import parse_spec

if TYPE_CHECKING:
    from distill.tables.table import Table

# This many cells of this many characters identify a column, in one line of a table.
_EXAMPLES, _EXAMPLE_CHARACTERS = 3, 40


def preview(content: bytes, filename: str, choices: TableChoices) -> dict[str, Any]:
    """Return the file's `columns`, with the `error` if other `choices` for them might mend it.

    A file that is `fixed`, such as a GP spec, says itself which of its columns are which.
    """
    try:
        source = choices.read(content, filename)
    except InvalidInput as error:
        if (columns := _refused_columns(content, filename, choices)) is None:
            raise
        return {"kind": "table", "fixed": False, "columns": columns, "error": str(error)}
    table = _table(content, filename, choices)
    examples = None if table is None else _examples(table)
    if isinstance(source, Dataset):
        kind, rows, warnings = "table", len(source), source.warnings
        x, outputs = source.x, list(source.y.T)
    else:
        source = parse_spec(source)
        first, kept = source.teachers[0], (teacher.rows for teacher in source.teachers)
        x, outputs = first.rows.x if first.rows else first.support, [one and one.y for one in kept]
        x = source.inputs.untransform(x)
        pairs = zip(outputs, source.likelihoods, strict=True)
        outputs = [y if y is None else likelihood.inverse_link(NUMPY, y) for y, likelihood in pairs]
        kind, rows, warnings = "spec", len(x), ()
    used = [_input(item, values) for item, values in zip(source.inputs.items, x.T, strict=True)]
    for name, values in zip(source.output_names, outputs, strict=True):
        used.append({"name": name, "role": "target", "range": _range(values)})
    if examples is not None:
        noises = source.reading.noise.values() if isinstance(source, Dataset) else ()
        by_name = {column["name"]: column for column in used} | {
            noise.column: {"role": "noise_variance" if noise.is_variance else "noise_std"}
            for noise in noises
        }
        used = [
            {"name": name, "role": "ignore", "examples": cells}
            | {"questioned": any(_questions(warning, name) for warning in warnings)}
            | by_name.get(name, {})
            for name, cells in examples
        ]
    fixed = examples is None
    return {"kind": kind, "fixed": fixed, "rows": rows, "columns": used, "warnings": warnings}


def _refused_columns(
    content: bytes, filename: str, choices: TableChoices
) -> list[dict[str, Any]] | None:
    """Describe the columns of a file that was refused, or return None if it shows none."""
    from distill.tables import partial_roles, roles  # Late, since pandas is large.

    try:
        table = _table(content, filename, choices)
    except InvalidInput:
        return None
    if table is None:
        return None
    examples = _examples(table)
    found = partial_roles.partial_roles(table, roles.Choices(**choices.model_dump()))
    pairs = zip(examples, found, strict=True)
    return [{"name": name, "role": role, "examples": cells} for (name, cells), role in pairs]


def _table(content: bytes, filename: str, choices: TableChoices) -> "Table | None":
    """Return the file's cells, or None if the file is no plain table."""
    from distill.tables import formats, roles, spec_in  # Late, since pandas is large.

    if spec_in(content, filename, encoding=choices.encoding) is not None:
        return None
    with prefix_errors(filename):
        read = formats.read_content(content, roles.Choices(**choices.reading))
    return None if isinstance(read, Dataset) else read


def _examples(table: "Table") -> list[tuple[str, list[str]]]:
    """Return each column's name and first cells."""
    return [
        (name, [_cell(cell) for cell in column[:_EXAMPLES]])
        for name, column in zip(table.names, table.columns, strict=True)
    ]


def _questions(warning: str, name: str) -> bool:
    """Return whether a warning asks the user to confirm the role that this column was given."""
    label = f"column {brief(name)}"
    is_left_out = warning.startswith(f"left out {label}, ") and warning.endswith(OR_NAME_INPUTS)
    return is_left_out or warning.startswith((f"{label} is an input, ", f"{label} is the last, "))


def _cell(cell: Any) -> str:
    try:
        return str(cell)[:_EXAMPLE_CHARACTERS] if cell.is_valid else ""
    except (OverflowError, ValueError):  # A date that Python's own cannot hold.
        return "?"


def _input(item: Input, values: Floats) -> dict[str, Any]:
    if item.levels is None:
        return {"name": item.name, "role": "input", "date": item.date, "range": _range(values)}
    return {"name": item.name, "role": "categorical", "levels": len(item.levels)}


def _range(values: Floats | None) -> list[float] | None:
    if values is None or np.isnan(values).all():
        return None
    return [float(np.nanmin(values)), float(np.nanmax(values))]
