"""A file's cells, in named columns, before any of them has a type or a role."""

import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distill import limits
from distill.data.headings import matches
from distill.data.spellings import unguarded
from distill.errors import InvalidInput
from distill.records import brief, unknown
from distill.tables.numerals import marks_in_use

_ROWS_SHOWN, _COLUMNS_SHOWN = 5, 12  # So that a message fits on a line or two.


@dataclass
class Table:
    """Columns of equal length.

    Attributes:
        header: each column's name as the file has it, "" for none; None if there is no header.
        columns: trimmed text, or the file's own types. An empty cell is null.
        rows: where each row is in the file, counted from 1 in `unit`s.
        delimiter: of a text file, which hints at its decimal mark.
        pointed: the columns of a sheet whose text came from numbers, so has decimal points.
        blank_rows: how many were skipped between the first row and the last.
        has_types: whether the format tells text from numbers, as Parquet and JSON do.
        units: the row of units under the header, with "" for a column that has none.
        usual_mark: the decimal mark to assume where the file itself shows none.
        other_sheets: the sheets of a workbook that hold numbers too, and were not read.
        warnings: what was assumed or left out so far.
        doubts: those of the warnings that may make a model wrong.
    """

    header: list[str] | None
    columns: list[pa.ChunkedArray]
    rows: NDArray[np.int64]
    unit: str = "row"
    delimiter: str | None = None
    pointed: set[int] = field(default_factory=set)
    blank_rows: int = 0
    has_types: bool = False
    units: list[str] = field(default_factory=list)
    usual_mark: str | None = None
    other_sheets: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        header = self.header or [""] * len(self.columns)
        given = [unguarded(" ".join(name.split())) for name in header]
        taken = set(given)
        self.names = [name or _free_name(f"x{i}", taken) for i, name in enumerate(given)]

    def __len__(self) -> int:
        return len(self.rows)

    def release_cells(self) -> None:
        """Give back the memory of the cells, which as text is several times their numbers'."""
        self.columns.clear()
        pa.default_memory_pool().release_unused()

    def warn(self, assumed: str) -> None:
        self.warnings += (assumed,)

    def doubt(self, assumed: str) -> None:
        self.warn(assumed)
        self.doubts += (assumed,)

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that the file surely uses."""
        return marks_in_use(self.columns) | ({"."} if self.pointed else set())

    def is_named(self, column: int) -> bool:
        return self.header is not None and bool(self.header[column].strip())

    def label(self, column: int) -> str:
        return f"column {brief(self.names[column])}"

    def places(self, chosen: NDArray[np.bool_]) -> str:
        """The first few of the `chosen` rows, as "lines 3, 8"."""
        rows = self.rows[chosen]
        listed = ", ".join(map(str, rows[:_ROWS_SHOWN])) + ", ..." * (len(rows) > _ROWS_SHOWN)
        return f"{self.unit}{'s' * (len(rows) > 1)} {listed}"

    def matches(self, name: str) -> list[int]:
        """The columns called `name`, but for letter case, spacing and a unit in brackets."""
        # "load" is "load (kN)", but "load (N)" is not.
        bare = [re.sub(r"(?<=.)[(\[].*", "", known) for known in self.names]
        return matches(name, self.names) or matches(name, bare)

    def find(self, name: object, field: str) -> int:
        """The one column called `name`, or at that position, counted from 0."""
        found = self.matches(name) if isinstance(name, str) else []
        if len(found) > 1:
            cause = f"{brief(name)} could be any of {brief([self.names[i] for i in found])}"
            raise InvalidInput(f"{field}: {cause}; give the exact name, or rename the columns")
        if found:
            return found[0]
        if isinstance(name, str) and self.header is None and re.fullmatch(r"-?[0-9]{1,6}", name):
            name = int(name)
        width = len(self.names)
        if isinstance(name, int) and not isinstance(name, bool) and -width <= name < width:
            return name % width
        hint = "" if self.header else f"; {self.without_header()}"
        raise InvalidInput(f"{field}: {unknown('column', name, self.names)}{hint}")

    def without_header(self) -> str:
        """Say what the columns of a file without a header are called."""
        pairs = zip(self.names[:_COLUMNS_SHOWN], self.columns, strict=False)
        row = ", ".join(f"{name} = {brief(column[0].as_py())}" for name, column in pairs)
        return (
            "the file has no header, so its columns are named by position: "
            f"{self.unit} {self.rows[0]} has {row}{', ...' * (len(self.names) > _COLUMNS_SHOWN)}"
        )


def unreadable(rows: int) -> pa.ChunkedArray:
    """Stands for a column of lists, objects or bytes, which can only be ignored."""
    return pa.chunked_array([pa.repeat(pa.scalar([], pa.list_(pa.null())), rows)])


def require_size(rows: int, columns: int) -> None:
    limits.require(columns, limits.COLUMNS, "columns")
    limits.require(rows, limits.ROWS, "rows", "Take a sample of them.")
    limits.require(rows * columns, limits.CELLS, "cells", "Keep fewer rows or columns.")


def _free_name(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name
