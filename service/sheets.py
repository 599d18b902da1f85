"""Writes CSV files that a spreadsheet keeps as they are, and that `observe` reads back."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, TextIO, TypeAlias

from distill.errors import printable
from distill.hosting import TRIAL_COLUMN, HostedModel, as_date

DecimalMark: TypeAlias = Literal[".", ","]
Sheet: TypeAlias = tuple[list[str], Iterable[list[object]]]

# This matches text that a spreadsheet would run as a formula, or turn into a number, a date or a
# boolean.
_NOT_KEPT_AS_TEXT = re.compile(r"\s*(?:[=+\-@']|\.?\d[\d\s.,:/%e+-]*$|(?:true|false)$)", re.I)
# This matches control characters, line separators, and the marks that reverse text direction.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# A spreadsheet that has the other decimal mark reads a number such as 2.125 as 2125.
_LIKE_THOUSANDS = re.compile(r"\.\d{3}(?!\d)")
# A spreadsheet shows a number that came with an exponent to three digits, and saves what it shows.
# So numbers up to this size, and down to its inverse, are written without one.
_MOST_POSITIONAL = 1e30


def write(
    stream: TextIO,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    decimal: DecimalMark = ".",
) -> None:
    """Write a table whose text cells have been through `as_text`.

    Decimal commas come with semicolons, as spreadsheets expect. They are quoted too, since
    LibreOffice by default splits at both.
    """
    style: dict[str, Any] = {"delimiter": ";", "quoting": csv.QUOTE_ALL} if decimal == "," else {}
    writer = csv.writer(stream, lineterminator="\n", **style)
    writer.writerow(map(as_text, header))
    writer.writerows([_as_numeral(cell, decimal) for cell in row] for row in rows)


def of_trials(model: HostedModel, trials: Mapping[int, Mapping[str, Any]]) -> Sheet:
    """List each trial's id and point, with an empty cell for each result."""
    results = [""] * len(model.output_names)
    lines = (
        [trial_id, *point_cells(model, map(x.get, model.input_names)), *results]
        for trial_id, x in trials.items()
    )
    return [TRIAL_COLUMN, *model.input_names, *model.output_names], lines


def of_rows(model: HostedModel, rows: Mapping[str, list[Any]]) -> Sheet:
    """List `rows`, in the form of `Model.rows`. A failed run has that word for its results."""
    lines = (
        [i, *point_cells(model, x), *("failed" if failed and v is None else v for v in y)]
        for i, x, y, failed in zip(*(rows[key] for key in ("id", "x", "y", "failed")), strict=True)
    )
    return ["id", *model.input_names, *model.output_names], lines


def point_cells(model: HostedModel, point: Iterable[Any]) -> list[object]:
    return [
        as_date(value) if item.date else as_text(value)
        for item, value in zip(model.inputs.items, point, strict=True)
    ]


def as_text(cell: object) -> object:
    """Escape a name or a level so that a spreadsheet or a terminal neither runs nor changes it."""
    if not isinstance(cell, str):
        return cell
    if _CONTROLS.search(cell):  # Other invisible characters, such as a joiner, are part of words.
        cell = printable(cell)
    return f"'{cell}" if _NOT_KEPT_AS_TEXT.match(cell) else cell


def _as_numeral(cell: object, decimal: DecimalMark) -> object:
    """Write a float so that a spreadsheet with the other mark keeps it as text, and unchanged."""
    if not isinstance(cell, float):
        return cell
    text = str(cell)
    if "e" in text and 1 / _MOST_POSITIONAL <= abs(cell) <= _MOST_POSITIONAL:
        text = format(Decimal(text), "f")
    return _LIKE_THOUSANDS.sub(r"\g<0>0", text).replace(".", decimal)
