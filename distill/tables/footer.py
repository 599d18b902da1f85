"""Recognises the notes and the labelled totals that stand under a table."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distill.tables import cell_kinds
from distill.tables.layout import Layout, Row
from distill.tables.numerals import is_numeral

MAX_FOOTER_ROWS = 30  # More than a screen of notes is more likely a second table.

_SUMMARY_LABEL = re.compile(
    r"((grand |sub)?totals?|sum|mean|average|avg|median|std|stdev|sd|min|max|count|summe|gesamt):?",
    re.IGNORECASE,
)


def find_footer(
    columns: list[pa.ChunkedArray], row_numbers: NDArray[np.int64], layout: Layout
) -> list[Row]:
    """Return the rows at the end of `columns` that are a footer, from the last one upwards.

    The first row is never among them.
    """
    last_cells = [column[-MAX_FOOTER_ROWS:].fill_null("").to_pylist() for column in columns]
    last_numbers = row_numbers[-MAX_FOOTER_ROWS:].tolist()
    last_rows = [
        Row(number, cells) for number, *cells in zip(last_numbers, *last_cells, strict=True)
    ]
    footer = []
    for row in reversed(last_rows[1:]):
        if not is_footer_row(row, layout, columns):
            break
        footer.append(row)
    return footer


def is_footer_row(row: Row, layout: Layout, columns: list[pa.ChunkedArray]) -> bool:
    """Return whether `row`, at the end of the file, is a note or a summary.

    An unclear row counts as data, so that it is read or refused, and never lost.
    """
    cells = row.cells
    present = cell_kinds.non_missing(cells)
    if not present or not layout.numeric or cell_kinds.is_value(present[0]):
        return False
    label = present[0]
    position = cells.index(label)
    if position < layout.width and (pc.sum(pc.equal(columns[position], label)).as_py() or 0) > 1:
        return False  # The label occurs in other rows too, so it is one of the column's levels.
    if _SUMMARY_LABEL.fullmatch(label):
        return True
    if position in layout.numeric:
        is_prose = " " in label or label.endswith(":") or len(cells) != layout.width
        numbers = sum(map(is_numeral, present))
        return not numbers or (is_prose and numbers <= len(present) / 2)
    among_numbers = cell_kinds.non_missing(cells[i] for i in layout.numeric if i < len(cells))
    return not any(map(cell_kinds.is_value, among_numbers)) and bool(
        among_numbers or len(present) == 1
    )
