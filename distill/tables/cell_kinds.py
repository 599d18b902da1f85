"""Tests what a cell, or a row of cells, looks like before its column has a type."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from distill.data import headings
from distill.tables.date_formats import is_date
from distill.tables.numerals import (
    MAX_CELL_LENGTH,
    MISSING,
    MISSING_AMONG_NUMBERS,
    ONE_QUANTITY,
    is_numeral,
)

COMMENT_MARKS = ("#", "//", "%")

_BRACKETED_OR_RULE = re.compile(r"[(\[].*[)\]]|:?-*:?")


def is_plain_value(cell: str) -> bool:
    """Return whether `cell` is a number or a date, and so can hardly be a column's name."""
    return is_numeral(cell) or is_date(cell)


def is_value(cell: str) -> bool:
    """Return whether `cell` is a number, perhaps with a unit, or a date."""
    return is_plain_value(cell) or (len(cell) < MAX_CELL_LENGTH and bool(ONE_QUANTITY.match(cell)))


def is_unit(cell: str) -> bool:
    """Return whether `cell` could stand in a row of units. An empty cell or a dash could."""
    return len(cell) < MAX_CELL_LENGTH and bool(
        _BRACKETED_OR_RULE.fullmatch(cell) or headings.is_unit(cell)
    )


def unit_in(cell: str) -> str:
    """Return the unit that a cell under the header states, or "" if it states none."""
    unit = cell.strip("()[] ")
    return unit if is_unit(cell) and unit.strip(":-") not in ("", "1") else ""


def is_comment(cells: Sequence[str]) -> bool:
    """Return whether a row starts with a comment mark, other than that of an error like #N/A."""
    return cells[0].startswith(COMMENT_MARKS) and cells[0] not in MISSING


def non_missing(cells: Iterable[str]) -> list[str]:
    """Return the cells that are neither empty nor a word for "missing"."""
    return [cell for cell in cells if cell and cell not in MISSING_AMONG_NUMBERS]


def count_filled(cells: Sequence[str]) -> int:
    """Return the number of cells that are not empty."""
    return sum(map(bool, cells))


def used_width(cells: Sequence[str]) -> int:
    """Return the number of cells up to the last one that is not empty."""
    return max((i + 1 for i, cell in enumerate(cells) if cell), default=0)


def typical_width(rows: Iterable[Sequence[str]]) -> int:
    """Return the commonest length of a row. Rows with numbers count more, since they are data."""
    weights: Counter[int] = Counter()
    for cells in rows:
        weights[len(cells)] += 1 + sum(map(is_numeral, cells))
    return weights.most_common(1)[0][0]
