"""Find the table among a file's first rows: titles and comments, a header, units, then data.

The columns that hold numbers show where the data starts: above it, they hold words.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from distill.data.identifiers import is_notes_name
from distill.errors import InvalidInput
from distill.records import brief, counted
from distill.tables import looks
from distill.tables.looks import extent, filled, known
from distill.tables.numerals import MISSING, is_numeral

_Tests = dict[int, Callable[[str], bool]]

_PREAMBLE = 1 / 3  # Of the first rows, the most that titles and settings are taken to fill.
_LABEL_DIGITS = (3, 4)  # Of numbers that name columns: wavelengths and years.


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
    warnings: tuple[str, ...] = ()
    optional: int = 0  # Of the last columns, which are for notes, and which a row may leave off.
    units: list[str] = field(default_factory=list)


def find_layout(head: list[Row], unit: str, *, spaced: bool) -> Layout:
    """The layout of the table that starts within `head`, the first rows that are not blank.

    In a `spaced` table, a title has as many cells as words.
    """
    rows = [row for row in head if not looks.is_comment(row.cells)]
    valued = [row for row in head if any(map(looks.is_value, row.cells))]
    if valued and valued[-1] is not head[0] and all(looks.is_comment(row.cells) for row in valued):
        rows = head  # The marks belong to the first column's values, as in "#12".
    if not rows:
        raise InvalidInput("has no rows")
    length = looks.usual_width(row.cells for row in rows)
    full = [row for row in rows if len(row.cells) == length]
    if tests := _numeric_columns(full):
        return _HeaderSearch(rows, full, tests, unit, spaced).layout(head)
    # Nothing tells the header from the data but its place.
    first = max(full, key=lambda row: filled(row.cells))
    width = max(extent(row.cells) for row in full)
    return Layout(first.cells[:width], width, first.number + 1, [])


def _numeric_columns(rows: list[Row]) -> _Tests:
    """The columns of numbers or dates, each with the test that its cells pass."""
    later = [row.cells for row in rows[int(len(rows) * _PREAMBLE) :]]
    tests: _Tests = {}
    for position, cells in enumerate(map(known, zip(*later, strict=True))):
        for test in (looks.is_plain_value, looks.is_value):
            if cells and sum(map(test, cells)) >= len(cells) / 2:
                tests[position] = test
                break
    return tests


class _HeaderSearch:
    """The search for the header above the first row that is surely data."""

    def __init__(
        self, rows: list[Row], full: list[Row], tests: _Tests, unit: str, spaced: bool
    ) -> None:
        self._tests, self._unit, self._spaced = tests, unit, spaced
        counts = [self._count_values(row) for row in full]
        start = next(i for i, n in enumerate(counts) if 2 * n > max(counts) or not any(counts))
        self._first = full[start]
        self._above = [row for row in rows if row.number < self._first.number]
        self._data = [row for row, count in zip(full, counts, strict=True) if count] or full
        self._width = max(extent(row.cells) for row in full[start:])

    def layout(self, head: list[Row]) -> Layout:
        words = self._rows_of_words()
        names = [Row(row.number, self._names(row.cells)) for row in words]
        fitting = [row for row in names if self._fits(row.cells)]
        if not fitting:
            return (self._with_short_header(words[-1]) if words else None) or self._headless(head)
        header = fitting.pop()
        while fitting and self._is_units(header.cells, fitting[-1].cells):
            header = fitting.pop()
        width = max(self._width, extent(header.cells))
        below = (row for row in self._above if row.number > header.number and row not in words)
        start = next(below, self._first).number
        skipped = max(row.number for row in words if row.number < start)
        layout = Layout(header.cells[:width], width, skipped + 1, list(self._tests))
        under = (row.cells for row in words if header.number < row.number < start)
        rows_of_units = (list(map(looks.unit_in, cells)) for cells in under if len(cells) >= width)
        layout.units = next(filter(any, rows_of_units), [])
        if all(map(is_notes_name, header.cells[self._width : width])):
            layout.optional = width - self._width
        if fitting and fitting[-1].number == header.number - 1 and not self._spaced:
            both = f"{self._unit}s {header.number - 1} and {header.number} could both be the header"
            taken = f"the names were taken from the second, {brief(layout.header)}"
            layout.warnings = (f"{both}; {taken}",)
        return layout

    def _numeric_cells(self, cells: list[str]) -> list[str]:
        return [cells[position] for position in self._tests if position < len(cells)]

    def _count_values(self, row: Row) -> int:
        """How many numeric columns `row` fills; none if it has a word in any."""
        passed = [test(cell) for i, test in self._tests.items() for cell in known([row.cells[i]])]
        return len(passed) if all(passed) else 0

    def _rows_of_words(self) -> list[Row]:
        """The rows above the data that could be titles, names or units."""
        cells = {cell for row in self._data for cell in enumerate(row.cells)}
        levels = {(i, cell) for i, cell in cells if cell and i not in self._tests}
        words: list[Row] = []
        for row in self._above:
            # Under a header, a row with one of the data's levels is data, whatever its numbers.
            is_data = words and self._fits(words[-1].cells) and levels & set(enumerate(row.cells))
            if self._is_wordy(row.cells) and not is_data:
                words.append(row)
        return words

    def _is_wordy(self, cells: list[str]) -> bool:
        among_numbers = known(self._numeric_cells(cells))
        if len(cells) >= self._width and MISSING.issuperset(cells):  # "n/a" is no unit.
            return False
        if not among_numbers:  # A short title, or a rule under the header.
            rule = all(looks.is_unit(cell) and not cell.isalnum() for cell in cells)
            return rule or (len(cells) < self._width and not any(map(looks.is_plain_value, cells)))
        if "1" in among_numbers and set(among_numbers) != {"1"}:  # The unit of a pure number.
            return all(map(looks.is_unit, among_numbers))
        return not any(map(looks.is_plain_value, among_numbers))

    def _names(self, cells: list[str]) -> list[str]:
        """In a spaced table, "time (s)" is one name; a row with yet more words is a title."""
        if not self._spaced or len(cells) <= self._width:
            return cells
        labelled = cells[0].endswith(":") and [cells] == [row.cells for row in self._above]
        text = " ".join(cells[labelled:])  # As in "Data: y x", if nothing else could be the header.
        for name in (r"\S+(?: \(\S*\)| \[\S*\])?", r"\S.*? [(\[]\S*[)\]]|\S.*"):
            if len(names := re.findall(name, text)) == self._width:
                return names
        return []

    def _fits(self, names: list[str]) -> bool:
        """Whether `names` could be the header, as a title padded with empty cells could not."""
        if len(names) < self._width:
            return False
        enough = filled(names) > 1 or self._width == 1 or (self._width == 2 and not names[0])
        return enough and filled(self._numeric_cells(names)) >= min(2, len(self._tests) / 2)

    def _is_units(self, cells: list[str], above: list[str]) -> bool:
        if filled(above) < filled(cells) - 1:
            return False
        units, names = self._numeric_cells(cells), self._numeric_cells(above)
        repeats = len(set(units)) < len(units) and len(set(names)) == len(names)
        return repeats or sum(map(looks.is_unit, units)) >= len(units) / 2

    def _with_short_header(self, row: Row) -> Layout | None:
        """R names no column for its row names. Any other header of the wrong length is refused."""
        firsts = [data.cells[0] for data in self._data]
        labelled = len(set(firsts)) == len(firsts) and not any({".", ","} & set(c) for c in firsts)
        if labelled and len(row.cells) == filled(row.cells) == self._width - 1 > 1:
            return Layout(["", *row.cells], self._width, row.number + 1, list(self._tests))
        if self._spaced or filled(row.cells) < 2:
            return None
        raise InvalidInput(
            f"rows are ragged: {self._unit} {row.number} has {counted(extent(row.cells), 'name')}, "
            f"but {self._unit} {self._first.number} has {counted(self._width, 'value')}; give "
            "every column one name, and quote any value that holds the separator"
        )

    def _headless(self, head: list[Row]) -> Layout:
        """With no row of words above the data, names may be numbers, or be in a comment."""
        top = next(filter(self._could_be_data, self._above), self._first)
        layout = Layout(None, self._width, top.number, list(self._tests))
        comments = [r for r in head if r.number < top.number and looks.is_comment(r.cells)]
        if len(top.cells) == len(self._first.cells) and self._is_numbered_header(top):
            layout.header, layout.start = top.cells[: self._width], top.number + 1
            taken = f"{self._unit} {top.number} was taken as the header, though it has numbers"
            layout.warnings = (f"{taken}; if it is data, add a header above it",)
        elif comments:
            layout.header = self._commented_header(comments)
        return layout

    def _could_be_data(self, row: Row) -> bool:
        cells = known(row.cells)
        numbers = sum(map(is_numeral, cells))
        if len(row.cells) != len(self._first.cells) or numbers == len(cells):
            return numbers == len(cells)
        among_numbers = known(self._numeric_cells(row.cells))
        wordless = 2 * sum(map(looks.is_value, among_numbers)) >= len(among_numbers)
        return (numbers > 0 and not self._spaced) or (wordless and filled(row.cells) > 1)

    def _is_numbered_header(self, top: Row) -> bool:
        cells = self._numeric_cells(top.cells)
        if known(cells) and not self._count_values(top):
            return True
        # pandas numbers columns that have no names; years and wavelengths ascend.
        counting = top.cells[1:] if not top.cells[0] else top.cells
        numbered = len(counting) > 1 and counting == [str(i) for i in range(len(counting))]
        whole = [int(cell) for cell in cells if cell.isdecimal() and len(cell) in _LABEL_DIGITS]
        ascending = len(whole) == len(cells) > 1 and whole == sorted(set(whole))
        below = [self._numeric_cells(row.cells) for row in self._data if row is not top]
        fractions = bool(below) and not any(all(map(str.isdecimal, row)) for row in below)
        return (numbered and not top.cells[0]) or ((numbered or ascending) and fractions)

    def _commented_header(self, comments: list[Row]) -> list[str] | None:
        cells, marked = comments[-1].cells, sum(row.cells[0][0] == "%" for row in comments) > 1
        first = cells[0].lstrip("#/% " if self._spaced or marked else "#/ ")  # Not of "% fat".
        names = self._names(cells[1:] if self._spaced and not first else [first or "#", *cells[1:]])
        fits = extent(names) == self._width and not any(map(is_numeral, names))
        return names[: self._width] if fits else None
