"""Holds a file's cells in named columns, before any column has a type or a role."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distill import limits
from distill.data.headings import matches
from distill.data.spellings import strip_text_guard
from distill.errors import InvalidInput
from distill.records import brief, unknown
from distill.tables.numerals import marks_in_use

# A message lists at most this many rows and columns, so that it fits on a line or two.
_NO_ROWS = "has no rows of data; add them under a header, and save the file again"
_ROWS_SHOWN = 5
_COLUMNS_SHOWN = 12


class NoRows(InvalidInput):
    """A file that has at most a header."""

    def __init__(self, message: str = _NO_ROWS, *, code: str | None = None) -> None:
        super().__init__(message, code=code)


@dataclass
class Table:
    """A file's columns, all of one length, and what was learnt while reading them.

    Attributes:
        header: each column's name as the file has it, "" for none; None if there is no header.
        columns: the cells, as trimmed text or in the file's own types. An empty cell is null.
        rows: the number of each row in the file, from 1.
        row_noun: what those numbers count, "line" or "row".
        delimiter: the delimiter of a text file, which hints at its decimal mark.
        decimal_point_columns: the columns of a sheet whose text was written from stored numbers,
            so that their decimal mark is certainly a point.
        blank_rows: how many blank rows were skipped between the first row and the last.
        has_types: whether the format tells text from numbers, as Parquet and JSON do.
        units: the row of units under the header, with "" for a column that has none.
        default_decimal_mark: the decimal mark to assume where the file itself shows none.
        other_sheets: the sheets of a workbook that hold numbers too, and were not read.
        warnings: what has been assumed or left out so far.
        doubts: those of the warnings that may make a model wrong.
        names: each column's name in messages and in the model. An unnamed one gets x0, x1, ...
    """

    header: list[str] | None
    columns: list[pa.ChunkedArray]
    rows: NDArray[np.int64]
    row_noun: str = "row"
    delimiter: str | None = None
    decimal_point_columns: set[int] = field(default_factory=set)
    blank_rows: int = 0
    has_types: bool = False
    units: list[str] = field(default_factory=list)
    default_decimal_mark: str | None = None
    other_sheets: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        header = self.header or [""] * len(self.columns)
        given = [strip_text_guard(" ".join(name.split())) for name in header]
        taken = set(given)
        self.names = [name or _free_name(f"x{i}", taken) for i, name in enumerate(given)]

    def __len__(self) -> int:
        return len(self.rows)

    def release_cells(self) -> None:
        """Free the cells' memory. As text they take several times as much as their numbers do."""
        self.columns.clear()
        pa.default_memory_pool().release_unused()

    def warn(self, message: str) -> None:
        self.warnings += (message,)

    def doubt(self, message: str) -> None:
        """Add a warning that also keeps the model's verdict from being green."""
        self.warn(message)
        self.doubts += (message,)

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The decimal marks that some cell of the file certainly uses."""
        return marks_in_use(self.columns) | ({"."} if self.decimal_point_columns else set())

    def is_named(self, column: int) -> bool:
        return self.header is not None and bool(self.header[column].strip())

    def label(self, column: int) -> str:
        return f"column {brief(self.names[column])}"

    def places(self, chosen: NDArray[np.bool_]) -> str:
        """Name the first few of the `chosen` rows for a message, as in "lines 3, 8"."""
        rows = self.rows[chosen]
        listed = ", ".join(map(str, rows[:_ROWS_SHOWN]))
        if len(rows) > _ROWS_SHOWN:
            listed += ", ..."
        noun = f"{self.row_noun}s" if len(rows) > 1 else self.row_noun
        return f"{noun} {listed}"

    def matches(self, name: str) -> list[int]:
        """Return the columns called `name`, ignoring letter case, spacing and text in brackets."""
        # The name "load" matches "load (kN)", but the name "load (N)" does not.
        bare = [re.sub(r"(?<=.)[(\[].*", "", known) for known in self.names]
        return matches(name, self.names) or matches(name, bare)

    def find(self, name: object, field: str) -> int:
        """Return the position of the one column that the option `field` gives as `name`.

        `name` may also be a position, counted from 0. Raise if it fits no column, or several.
        """
        found = self.matches(name) if isinstance(name, str) else []
        if len(found) > 1:
            self.require_distinct_names(found)
            cause = f"{brief(name)} could be any of {brief([self.names[i] for i in found])}"
            raise InvalidInput(f"{field}: {cause}; give the exact name, or rename the columns")
        if found:
            return found[0]
        if isinstance(name, str) and self.header is None and re.fullmatch(r"-?[0-9]{1,6}", name):
            name = int(name)
        width = len(self.names)
        if isinstance(name, int) and not isinstance(name, bool) and -width <= name < width:
            return name % width
        hint = "" if self.header else f"; {self.describe_default_names()}"
        raise InvalidInput(f"{field}: {unknown('column', name, self.names)}{hint}")

    def require_distinct_names(self, columns: Iterable[int]) -> None:
        """Raise if two of these columns have one name, and say where they stand, from 1."""
        first: dict[str, int] = {}
        for i in sorted(columns):
            if first.setdefault(name := self.names[i], i) != i:
                raise InvalidInput(
                    f"the heading {brief(name)} appears more than once, in columns "
                    f"{first[name] + 1} and {i + 1}; rename or delete one of them in the file"
                )

    def describe_default_names(self) -> str:
        """Explain, for a message, what the columns of a file without a header are called."""
        pairs = zip(self.names[:_COLUMNS_SHOWN], self.columns, strict=False)
        row = ", ".join(f"{name} = {brief(column[0].as_py())}" for name, column in pairs)
        if len(self.names) > _COLUMNS_SHOWN:
            row += ", ..."
        return (
            "the file has no header, so its columns are named by position: "
            f"{self.row_noun} {self.rows[0]} has {row}"
        )


def placeholder_column(rows: int) -> pa.ChunkedArray:
    """Return a placeholder for a column of lists, objects or bytes, which can only be ignored."""
    return pa.chunked_array([pa.repeat(pa.scalar([], pa.list_(pa.null())), rows)])


def require_size(rows: int, columns: int) -> None:
    """Raise if a table of this size is over a limit."""
    limits.require(columns, limits.COLUMNS, "columns")
    limits.require(rows, limits.ROWS, "rows", "Take a sample of them.")
    limits.require(rows * columns, limits.CELLS, "cells", "Keep fewer rows or columns.")


def _free_name(name: str, taken: set[str]) -> str:
    """Add underscores to `name` until no other column has it."""
    while name in taken:
        name += "_"
    return name
