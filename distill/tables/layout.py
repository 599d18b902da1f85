"""Find the table among a file's first rows: titles and comments, a header, units, then data."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from distill.errors import InvalidInput
from distill.records import brief
from distill.tables.dates import is_date
from distill.tables.numerals import MISSING, NO_NUMBER, is_numeral, is_quantity
from distill.tables.table import counted

COMMENT_MARKS = ("#", "//", "%")

_BRACKETED = re.compile(r"[(\[].*[)\]]")
_UNITS = re.compile(
    r"[(\[].*[)\]]|.*[/°%²³^].*|-*|1|units?|[GMkhcmµμun]?(?:m|g|s|l|L|N|Pa|J|W|Wh|V|A|Hz|mol|bar)\d?"
    r"|[KCF]|deg\w*|rad|rpm|pp[mb]|psi|dB|min|hr?|sec|(?:second|minute|hour|day|year)s?|lbs?|ft|in"
)


class Row(NamedTuple):
    number: int
    cells: list[str]


@dataclass
class Layout:
    """`width` columns, whose data starts at the row numbered `start`."""

    header: list[str] | None
    width: int
    start: int
    numeric: list[int]
    warnings: list[str] = field(default_factory=list)


def is_value(cell: str) -> bool:
    return is_quantity(cell) or is_date(cell)


def is_comment(cells: Sequence[str]) -> bool:
    return cells[0].startswith(COMMENT_MARKS) and cells[0] not in MISSING


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    """The length of the rows that hold the most numbers."""
    weights: Counter[int] = Counter()
    for cells in rows:
        weights[len(cells)] += 1 + sum(map(is_numeral, cells))
    return weights.most_common(1)[0][0]


def find_layout(head: list[Row], unit: str, *, spaced: bool, delimiter: str | None) -> Layout:
    """The layout of the table that starts within `head`, the first rows that are not blank.

    In a `spaced` table, a title has as many cells as words.
    """
    rows = [row for row in head if not is_comment(row.cells)]
    if not any(is_value(cell) for row in rows for cell in row.cells):
        rows = head if any(is_value(c) for row in head[1:] for c in row.cells[1:]) else rows
    if not rows:
        raise InvalidInput("has no rows")
    length = usual_width([row.cells for row in rows])
    full = [row for row in rows if len(row.cells) == length]
    numeric = _numeric_columns(full)
    if not numeric:  # Nothing tells the header from the data but its place.
        first = next(row for row in full if _filled(row) == max(map(_filled, full)))
        return Layout(
            first.cells[: max(map(_extent, full))], max(map(_extent, full)), first.number + 1, []
        )

    first = _first_of_data(full, numeric)
    above = [row for row in rows if row.number < first.number]
    width = max(_extent(row) for row in full if row.number >= first.number)
    layout = Layout(None, width, first.number, numeric)
    words = [row for row in above if _is_wordy(row, numeric)]
    if words and _take_header(layout, words, unit, spaced=spaced, delimiter=delimiter):
        return layout
    # No row of names alone: they may be in a comment, or some of them may be numbers.
    data = [row for row in above if _could_be_data(row, length)]
    top = data[0] if data else first
    layout.start = top.number
    if len(top.cells) == length and _is_numbered_header(top, full, numeric):
        layout.header, layout.start = top.cells[:width], top.number + 1
        layout.warnings.append(
            f"{unit} {top.number} was taken as the header, though it has numbers; if it is data, "
            "add a header above it"
        )
    elif comments := [row for row in head if row.number < top.number and is_comment(row.cells)]:
        layout.header = _commented_header(comments[-1], width, spaced=spaced)
    return layout


def _take_header(
    layout: Layout, words: list[Row], unit: str, *, spaced: bool, delimiter: str | None
) -> bool:
    """Choose the header among the rows of `words` above the data, if it is one of them."""
    width = layout.width
    names = [_names(row.cells, width, spaced=spaced) for row in words[-3:]]
    fitting = [i for i, cells in enumerate(names) if _fits(cells, layout)]
    if not fitting:
        last = words[-1]
        if len(last.cells) == width - 1 and delimiter != "," and _filled(last) == width - 1 > 1:
            layout.header, layout.start = ["", *last.cells], last.number + 1  # R's row names.
        elif not spaced and _filled(last) > 1:
            raise InvalidInput(
                f"{unit} {last.number} has {counted(_extent(last), 'name')}, but {unit} "
                f"{layout.start} has {counted(width, 'value')}; give every column one name, and "
                f"quote any value that holds the separator"
            )
        return layout.header is not None
    chosen = fitting[-1]
    while chosen - 1 in fitting and _is_units(names[chosen], names[chosen - 1]):
        chosen -= 1
    row = words[-3:][chosen]
    if chosen - 1 in fitting and words[-3:][chosen - 1].number == row.number - 1 and not spaced:
        layout.warnings.append(
            f"{unit}s {row.number - 1} and {row.number} could both be the header; the names were "
            f"taken from {unit} {row.number}: {brief(names[chosen])}"
        )
    layout.width = max(width, _extent(Row(row.number, names[chosen])))
    layout.header, layout.start = names[chosen][: layout.width], words[-1].number + 1
    return True


def _numeric_columns(rows: list[Row]) -> list[int]:
    # The later rows are the ones least likely to be titles.
    later = [row.cells for row in rows[len(rows) // 3 :]]
    columns = ([c for c in cells if c and c not in NO_NUMBER] for cells in zip(*later, strict=True))
    counts = [(sum(map(is_value, cells)), len(cells)) for cells in columns]
    return [i for i, (values, known) in enumerate(counts) if values and values >= known / 2]


def _first_of_data(rows: list[Row], numeric: list[int]) -> Row:
    """The first row that is surely data: of those with no word among the numbers, a full one."""

    def values(row: Row) -> int:
        cells = [row.cells[i] for i in numeric if row.cells[i] and row.cells[i] not in NO_NUMBER]
        return len(cells) if all(map(is_value, cells)) else 0

    counts = [values(row) for row in rows]
    return next(
        row
        for row, count in zip(rows, counts, strict=True)
        if 2 * count >= max(counts) and (count or not max(counts))
    )


def _is_wordy(row: Row, numeric: list[int]) -> bool:
    """Whether `row` has words and no numbers in the numeric columns, as names and units do."""
    cells = [row.cells[i] for i in numeric if i < len(row.cells)]
    known = [cell for cell in cells if cell and cell not in NO_NUMBER]
    if any((is_numeral(cell) and cell != "1") or is_date(cell) for cell in known):
        return False
    if "1" in known:  # The unit of a pure number.
        return known.count("1") < len(known) and all(map(_UNITS.fullmatch, known))
    return bool(known) or all(map(_UNITS.fullmatch, row.cells))


def _could_be_data(row: Row, length: int) -> bool:
    known = [cell for cell in row.cells if cell and cell not in NO_NUMBER]
    numbers = sum(map(is_numeral, known))
    return numbers == len(known) or (numbers > 0 and len(row.cells) == length == _filled(row))


def _fits(names: list[str], layout: Layout) -> bool:
    """Whether there is a name for most columns, which a title padded with empty cells lacks."""
    row = Row(0, names)
    if len(names) < layout.width:
        return False
    named = sum(bool(names[i]) for i in layout.numeric if i < len(names))
    enough = _filled(row) > 1 or layout.width == 1 or (layout.width == 2 and not names[0])
    return enough and named >= min(2, len(layout.numeric) / 2)


def _is_units(cells: list[str], above: list[str]) -> bool:
    if _filled(Row(0, above)) < _filled(Row(0, cells)) - 1:
        return False
    filled = [cell for cell in cells if cell]
    repeats = len(set(filled)) < len(filled) and len(set(above)) == len(above)
    return repeats or sum(bool(_UNITS.fullmatch(cell)) for cell in cells) >= len(cells) / 2


def _is_numbered_header(top: Row, rows: list[Row], numeric: list[int]) -> bool:
    cells = [top.cells[i] for i in numeric]
    if any(cell and cell not in NO_NUMBER and not is_value(cell) for cell in cells):
        return True
    # What pandas writes for columns that have no names.
    counting = top.cells[1:] if not top.cells[0] else top.cells
    if len(counting) < 2 or counting != [str(i) for i in range(len(counting))]:
        return False
    return not top.cells[0] or not all(cell.isdigit() for row in rows for cell in row.cells[:2])


def _commented_header(row: Row, width: int, *, spaced: bool) -> list[str] | None:
    first, rest = row.cells[0].lstrip("#/% "), row.cells[1:]
    cells = [first or row.cells[0], *rest] if first or not spaced else rest
    names = _names(cells, width, spaced=spaced)
    fits = _extent(Row(0, names)) == width and not any(map(is_numeral, names))
    return names[:width] if fits else None


def _names(cells: list[str], width: int, *, spaced: bool) -> list[str]:
    """In a spaced table, "time (s)" is one name; a row with yet more words is a title."""
    if not spaced or len(cells) <= width:
        return cells
    names: list[str] = []
    for cell in cells:
        if names and _BRACKETED.fullmatch(cell):
            names[-1] += f" {cell}"
        else:
            names.append(cell)
    return names if len(names) == width else []


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _extent(row: Row) -> int:
    return max((i + 1 for i, cell in enumerate(row.cells) if cell), default=0)
