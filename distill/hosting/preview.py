"""Shows how a file would be read, before a job is started."""

from typing import Any

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.data.dataset import Dataset
from distill.data.inputs import Input
from distill.errors import InvalidInput, prefix_errors
from distill.hosting.sources import TableChoices
from distill.teachers.spec import parse_spec

# This many cells of this many characters identify a column, in one line of a table.
_EXAMPLES, _EXAMPLE_CHARACTERS = 3, 40


def preview(content: bytes, filename: str, choices: TableChoices) -> dict[str, Any]:
    """Return the file's `columns`, with the `error` if other `choices` for them might mend it.

    A file that is `fixed`, such as a GP spec, says itself which of its columns are which.
    """
    examples = _examples(content, filename, choices)
    try:
        source = choices.read(content, filename)
    except InvalidInput as error:
        if examples is None:
            raise
        columns = [{"name": name, "examples": cells} for name, cells in examples]
        return {"kind": "table", "fixed": False, "columns": columns, "error": str(error)}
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
            {"name": name, "role": "ignore", "examples": cells} | by_name.get(name, {})
            for name, cells in examples
        ]
    fixed = examples is None
    return {"kind": kind, "fixed": fixed, "rows": rows, "columns": used, "warnings": warnings}


def _examples(
    content: bytes, filename: str, choices: TableChoices
) -> list[tuple[str, list[str]]] | None:
    """Return each column's name and first cells, or None if the file is no plain table."""
    from distill.tables import formats, roles, spec_in  # Late, since pandas is large.

    if spec_in(content, filename, encoding=choices.encoding) is not None:
        return None
    with prefix_errors(filename):
        read = formats.read_content(content, roles.Choices(**choices.reading))
    if isinstance(read, Dataset):
        return None
    return [
        (name, [_cell(cell) for cell in column[:_EXAMPLES]])
        for name, column in zip(read.names, read.columns, strict=True)
    ]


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
