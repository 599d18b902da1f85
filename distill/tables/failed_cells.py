"""Finds the word `failed` in a table's results, and empties those cells so that the rest parse."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distill.data.failed_runs import WORD, Flags
from distill.data.headings import mentions
from distill.records import counted
from distill.tables.cell_kinds import is_value, non_missing
from distill.tables.numerals import SAMPLE_ROWS
from distill.tables.table import Table


class FailedCells:
    """Empties the cells of `table` that hold the word, and remembers where they were."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._taken: dict[int, Flags] = {}

    def __contains__(self, column: int) -> bool:
        return column in self._taken

    def take(self, column: int) -> bool:
        """Empty such cells in this column, and return whether there were any."""
        cells = self._table.columns[column]
        text = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
        if text not in (pa.string(), pa.large_string()):
            return False
        words = [one for one in pc.unique(cells).to_pylist() if one and one.strip().lower() == WORD]
        if not words:
            return False
        said = pc.is_in(cells.cast(text), pa.array(words, text))
        self._taken[column] = said.to_numpy()
        self._table.columns[column] = pc.if_else(said, None, cells.cast(text))
        return True

    def take_if_numeric(self, column: int) -> None:
        """Empty such cells if the others are numbers, as those of a result would be."""
        cells = self._table.columns[column]
        if mentions(self._table.names[column], {"state", "status"}) or not self.take(column):
            return
        others = pc.unique(self._table.columns[column]).drop_null()[:SAMPLE_ROWS].to_pylist()
        if 2 * sum(map(is_value, others)) < len(non_missing(others)):
            self._table.columns[column] = cells
            del self._taken[column]

    def rows(self, columns: list[int]) -> Flags:
        """Mark the rows that had the word in one of these columns."""
        said = (self._taken[i] for i in columns if i in self._taken)
        return np.asarray(np.any([np.zeros(len(self._table), bool), *said], axis=0))


def note_failed_runs(table: Table, failed: Flags) -> None:
    if failed.any():
        runs = counted(int(failed.sum()), "run")
        table.warn(f"read {runs} as failed, with no result: {table.places(failed)}")
