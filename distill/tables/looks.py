"""What a cell, or a row of cells, looks like before its column has a type."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from distill.data import headings
from distill.tables.date_formats import is_date
from distill.tables.numerals import LONGEST, MISSING, NO_NUMBER, ONE_QUANTITY, is_numeral

COMMENT_MARKS = ("#", "//", "%")

_BRACKETED_OR_RULE = re.compile(r"[(\[].*[)\]]|:?-*:?")


def is_plain_value(cell: str) -> bool:
    """Whether `cell` is a number or a date, as no name is."""
    return is_numeral(cell) or is_date(cell)


def is_value(cell: str) -> bool:
    """Whether `cell` is a number, perhaps with a unit, or a date."""
    return is_plain_value(cell) or (len(cell) < LONGEST and bool(ONE_QUANTITY.match(cell)))


def is_unit(cell: str) -> bool:
    """Whether `cell` could be in a row of units, as an empty cell or a dash could."""
    return len(cell) < LONGEST and bool(
        _BRACKETED_OR_RULE.fullmatch(cell) or headings.is_unit(cell)
    )


def unit_in(cell: str) -> str:
    """The unit that a cell under the header states, or "" if it states none."""
    unit = cell.strip("()[] ")
    return unit if is_unit(cell) and unit.strip(":-") not in ("", "1") else ""


def is_comment(cells: Sequence[str]) -> bool:
    return cells[0].startswith(COMMENT_MARKS) and cells[0] not in MISSING


def known(cells: Iterable[str]) -> list[str]:
    """The cells that are neither empty nor a word for "missing"."""
    return [cell for cell in cells if cell and cell not in NO_NUMBER]


def filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def extent(cells: Sequence[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return max((i + 1 for i, cell in enumerate(cells) if cell), default=0)


def usual_width(rows: Iterable[Sequence[str]]) -> int:
    """The length of the rows that hold the most numbers."""
    weights: Counter[int] = Counter()
    for cells in rows:
        weights[len(cells)] += 1 + sum(map(is_numeral, cells))
    return weights.most_common(1)[0][0]
