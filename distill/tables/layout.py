"""Finds the table among a file's first rows: titles and comments, a header, units, then data.

The numeric columns show where the data starts, because above it they hold words.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from distill.data.failed_runs import is_word
from distill.data.identifiers import is_notes_name
from distill.errors import InvalidInput
from distill.records import brief, counted
from distill.tables import cell_kinds
from distill.tables.cell_kinds import count_filled, non_missing, used_width
from distill.tables.numerals import MISSING, is_numeral
from distill.tables.table import NoRows

# This maps the position of each column of numbers or dates to the test that its cells pass.
_CellTests = dict[int, Callable[[str], bool]]

_MAX_PREAMBLE = 1 / 3  # Titles and settings are assumed to fill at most this share of the head.
_LABEL_DIGITS = (3, 4)  # Wavelengths and years, which may name columns, have this many digits.


class Row(NamedTuple):
    """One row's cells, and its number in the file, from 1."""

    number: int
    cells: list[str]


@dataclass
class Layout:
    """Where a table lies in its file.

    Attributes:
        header: the names of the columns, or None if the file has none.
        width: the number of columns.
        start: the number of the first row that may be data.
        numeric: the positions of the columns that hold numbers or dates.
        warnings: what had to be assumed about the header.
        optional: how many of the last columns are for notes, which a row may leave off.
        units: each column's unit, or "", if there is a row of units under the header.
    """

    header: list[str] | None
    width: int
    start: int
    numeric: list[int]
    warnings: tuple[str, ...] = ()
    optional: int = 0
    units: list[str] = field(default_factory=list)


def find_layout(head: list[Row], row_noun: str, *, spaced: bool) -> Layout:
    """Return the layout of the table that starts within `head`, the first rows that are not blank.

    A `spaced` table was split at spaces, so a title in it has as many cells as words.
    """
    rows = [row for row in head if not cell_kinds.is_comment(row.cells)]
    with_values = [row for row in head if any(map(cell_kinds.is_value, row.cells))]
    if (
        with_values
        and with_values[-1] is not head[0]
        and all(cell_kinds.is_comment(row.cells) for row in with_values)
    ):
        rows = head  # What looked like comments are values of the first column, such as "#12".
    if not rows:
        raise NoRows
    length = cell_kinds.typical_width(row.cells for row in rows)
    full = [row for row in rows if len(row.cells) == length]
    if tests := _numeric_columns(full):
        return _HeaderSearch(rows, full, tests, row_noun, spaced).layout(head)
    # Without a numeric column, the header is the first of the fullest rows.
    first = max(full, key=lambda row: count_filled(row.cells))
    width = max(used_width(row.cells) for row in full)
    if len(rows) == 2 and width > 1 and all(cell[:1] in "([" for cell in rows[1].cells):
        raise NoRows  # The header has nothing under it but its units.
    return Layout(header=first.cells[:width], width=width, start=first.number + 1, numeric=[])


def _numeric_columns(rows: list[Row]) -> _CellTests:
    """Find the columns in which at least half of the cells are numbers or dates."""
    later = [row.cells for row in rows[int(len(rows) * _MAX_PREAMBLE) :]]
    tests: _CellTests = {}
    for position, cells in enumerate(map(_measured, zip(*later, strict=True))):
        for test in (cell_kinds.is_plain_value, cell_kinds.is_value):
            if cells and sum(map(test, cells)) >= len(cells) / 2:
                tests[position] = test
                break
    return tests


def _measured(cells: Iterable[str]) -> list[str]:
    """Return the cells that say neither "missing" nor that a run failed."""
    return [cell for cell in non_missing(cells) if not is_word(cell)]


class _HeaderSearch:
    """Searches for the header above the first row that is surely data.

    `rows` are all rows but the comments, and `full` are those that have the table's width.
    """

    def __init__(
        self, rows: list[Row], full: list[Row], tests: _CellTests, row_noun: str, spaced: bool
    ) -> None:
        self._tests = tests
        self._row_noun = row_noun
        self._spaced = spaced
        counts = [self._count_values(row) for row in full]
        # The first row that is surely data has over half as many numbers as the fullest row.
        start = next(i for i, n in enumerate(counts) if 2 * n > max(counts) or not any(counts))
        self._first = full[start]
        self._above = [row for row in rows if row.number < self._first.number]
        self._data = [row for row, count in zip(full, counts, strict=True) if count] or full
        self._width = max(used_width(row.cells) for row in full[start:])

    def layout(self, head: list[Row]) -> Layout:
        """Return the layout. `head` includes the comments, one of which may be the header."""
        words = self._rows_of_words()
        names = [Row(row.number, self._names(row.cells)) for row in words]
        fitting = [row for row in names if self._could_be_header(row.cells)]
        if not fitting:
            return (
                self._layout_with_row_labels(words[-1]) if words else None
            ) or self._layout_without_names(head)
        # The header is the lowest row that fits, unless that row holds units.
        header = fitting.pop()
        while fitting and self._is_units(header.cells, fitting[-1].cells):
            header = fitting.pop()
        width = max(self._width, used_width(header.cells))
        # Rows of words directly under the header are units or rules. The data starts after them.
        below = (row for row in self._above if row.number > header.number and row not in words)
        start = next(below, self._first).number
        skipped = max(row.number for row in words if row.number < start)
        layout = Layout(
            header=header.cells[:width], width=width, start=skipped + 1, numeric=list(self._tests)
        )
        under = (row.cells for row in words if header.number < row.number < start)
        rows_of_units = (
            list(map(cell_kinds.unit_in, cells)) for cells in under if len(cells) >= width
        )
        layout.units = next(filter(any, rows_of_units), [])
        if all(map(is_notes_name, header.cells[self._width : width])):
            layout.optional = width - self._width
        if fitting and fitting[-1].number == header.number - 1 and not self._spaced:
            both = f"{self._row_noun}s {header.number - 1} and {header.number}"
            taken = f"the names were taken from the second, {brief(layout.header)}"
            layout.warnings = (f"{both} could both be the header; {taken}",)
        return layout

    def _numeric_cells(self, cells: list[str]) -> list[str]:
        return [cells[position] for position in self._tests if position < len(cells)]

    def _count_values(self, row: Row) -> int:
        """Return how many numeric columns `row` fills, or 0 if it has a word in any of them."""
        passed = [
            test(cell) for i, test in self._tests.items() for cell in _measured([row.cells[i]])
        ]
        return len(passed) if all(passed) else 0

    def _rows_of_words(self) -> list[Row]:
        """Return the rows above the data that could be titles, names or units."""
        cells = {cell for row in self._data for cell in enumerate(row.cells)}
        levels = {(i, cell) for i, cell in cells if cell and i not in self._tests}
        words: list[Row] = []
        for row in self._above:
            # Under a header, a row with one of the data's levels or with a failed run is data.
            is_data = (
                words
                and self._could_be_header(words[-1].cells)
                and (levels & set(enumerate(row.cells)) or self._is_failed_run(row, words[-1]))
            )
            if self._is_row_of_words(row.cells) and not is_data:
                words.append(row)
        return words

    def _is_failed_run(self, row: Row, header: Row) -> bool:
        cells = non_missing(self._numeric_cells(row.cells))
        return bool(cells) and all(map(is_word, cells)) and len(row.cells) <= len(header.cells)

    def _is_row_of_words(self, cells: list[str]) -> bool:
        """Return whether a row has words where the data has numbers."""
        among_numbers = non_missing(self._numeric_cells(cells))
        if len(cells) >= self._width and MISSING.issuperset(cells):  # A row of "n/a" is data.
            return False
        if not among_numbers:  # The row may be a short title, or a rule of dashes under the header.
            rule = all(cell_kinds.is_unit(cell) and not cell.isalnum() for cell in cells)
            return rule or (
                len(cells) < self._width and not any(map(cell_kinds.is_plain_value, cells))
            )
        if "1" in among_numbers and set(among_numbers) != {"1"}:  # The unit of a ratio is "1".
            return all(map(cell_kinds.is_unit, among_numbers))
        return not any(map(cell_kinds.is_plain_value, among_numbers))

    def _names(self, cells: list[str]) -> list[str]:
        """Return the column names that a row would give as the header, or [] if it is a title.

        Splitting at spaces cuts a name such as "time (s)" in two, so its parts are joined again.
        """
        if not self._spaced or len(cells) <= self._width:
            return cells
        if cells[0].endswith(":") and [cells] == [row.cells for row in self._above]:
            # The only row above the data is a header after a label, as in "Data: y x".
            cells = cells[1:]
        text = " ".join(cells)
        for name in (r"\S+(?: \(\S*\)| \[\S*\])?", r"\S.*? [(\[]\S*[)\]]|\S.*"):
            if len(names := re.findall(name, text)) == self._width:
                return names
        return []

    def _could_be_header(self, names: list[str]) -> bool:
        """Return whether `names` could be the header. A title padded with empty cells cannot."""
        if len(names) < self._width:
            return False
        enough = count_filled(names) > 1 or self._width == 1 or (self._width == 2 and not names[0])
        return enough and count_filled(self._numeric_cells(names)) >= min(2, len(self._tests) / 2)

    def _is_units(self, cells: list[str], above: list[str]) -> bool:
        """Return whether `cells` are the units of the names in the row `above`."""
        if count_filled(above) < count_filled(cells) - 1:
            return False
        units, names = self._numeric_cells(cells), self._numeric_cells(above)
        repeats = len(set(units)) < len(units) and len(set(names)) == len(names)
        return repeats or sum(map(cell_kinds.is_unit, units)) >= len(units) / 2

    def _layout_with_row_labels(self, row: Row) -> Layout | None:
        """Return the layout if `row` is a header as R writes it, with no name for the row labels.

        Return None if `row` may be a title. Raise for any other header of the wrong length.
        """
        firsts = [data.cells[0] for data in self._data]
        labelled = len(set(firsts)) == len(firsts) and not any({".", ","} & set(c) for c in firsts)
        if labelled and len(row.cells) == count_filled(row.cells) == self._width - 1 > 1:
            return Layout(
                header=["", *row.cells],
                width=self._width,
                start=row.number + 1,
                numeric=list(self._tests),
            )
        if self._spaced or count_filled(row.cells) < 2:
            return None
        names = counted(used_width(row.cells), "name")
        raise InvalidInput(
            f"rows are ragged: {self._row_noun} {row.number} has {names}, "
            f"but {self._row_noun} {self._first.number} has {counted(self._width, 'value')}; give "
            "every column one name, and quote any value that holds the separator"
        )

    def _layout_without_names(self, head: list[Row]) -> Layout:
        """Return the layout of a table that has no row of names above its data.

        Its names may still be numbers, or stand in a comment.
        """
        top = next(filter(self._could_be_data, self._above), self._first)
        layout = Layout(header=None, width=self._width, start=top.number, numeric=list(self._tests))
        comments = [r for r in head if r.number < top.number and cell_kinds.is_comment(r.cells)]
        if len(top.cells) == len(self._first.cells) and self._is_numbered_header(top):
            layout.header = top.cells[: self._width]
            layout.start = top.number + 1
            taken = f"{self._row_noun} {top.number} was taken as the header, though it has numbers"
            layout.warnings = (f"{taken}; if it is data, add a header above it",)
        elif comments:
            layout.header = self._commented_header(comments)
        return layout

    def _could_be_data(self, row: Row) -> bool:
        """Return whether a row above the first sure row of data may be data with gaps or faults."""
        cells = non_missing(row.cells)
        numbers = sum(map(is_numeral, cells))
        if len(row.cells) != len(self._first.cells) or numbers == len(cells):
            return numbers == len(cells)
        among_numbers = non_missing(self._numeric_cells(row.cells))
        mostly_values = 2 * sum(map(cell_kinds.is_value, among_numbers)) >= len(among_numbers)
        return (numbers > 0 and not self._spaced) or (mostly_values and count_filled(row.cells) > 1)

    def _is_numbered_header(self, top: Row) -> bool:
        """Return whether the first row is a header although it holds numbers."""
        cells = self._numeric_cells(top.cells)
        if non_missing(cells) and not self._count_values(top):
            return True
        # pandas numbers unnamed columns from 0. Years and wavelengths that name columns ascend.
        counting = top.cells[1:] if not top.cells[0] else top.cells
        numbered = len(counting) > 1 and counting == [str(i) for i in range(len(counting))]
        whole = [int(cell) for cell in cells if cell.isdecimal() and len(cell) in _LABEL_DIGITS]
        ascending = len(whole) == len(cells) > 1 and whole == sorted(set(whole))
        below = [self._numeric_cells(row.cells) for row in self._data if row is not top]
        fractions = bool(below) and not any(all(map(str.isdecimal, row)) for row in below)
        return (numbered and not top.cells[0]) or ((numbered or ascending) and fractions)

    def _commented_header(self, comments: list[Row]) -> list[str] | None:
        """Return the names in the last of the `comments`, if it has one for each column."""
        cells = comments[-1].cells
        # A single "%" may belong to a name, such as "% fat".
        percent_is_mark = self._spaced or sum(row.cells[0][0] == "%" for row in comments) > 1
        first = cells[0].lstrip("#/% " if percent_is_mark else "#/ ")
        names = self._names(cells[1:] if self._spaced and not first else [first or "#", *cells[1:]])
        fits = used_width(names) == self._width and not any(map(is_numeral, names))
        return names[: self._width] if fits else None
