"""Tell the notes and totals under a table from its last rows of data."""

import itertools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distill.tables import looks
from distill.tables.layout import Layout, Row
from distill.tables.numerals import is_numeral

FOOTER_ROWS = 30  # More than a screen of notes is more likely a second table.
_SUMMARY = re.compile(
    r"((grand |sub)?totals?|sum|mean|average|avg|median|std|stdev|sd|min|max|count|summe|gesamt):?",
    re.IGNORECASE,
)


def footer_of(
    columns: list[pa.ChunkedArray],
    rows: NDArray[np.int64],
    odd: list[Row],
    layout: Layout,
    unit: str,
) -> list[Row]:
    """The last `rows` of `columns` that are no data, and all `odd` ones, or else a refusal."""
    last = [column[-FOOTER_ROWS:].fill_null("").to_pylist() for column in columns]
    tail = list(map(Row, rows[-FOOTER_ROWS:].tolist(), map(list, zip(*last, strict=True))))
    footer = list(itertools.takewhile(lambda r: _is_note(r.cells, layout, columns), tail[:0:-1]))
    for row in odd:
        below = bool(tail) and row.number > tail[-1 - len(footer)].number
        if not (below and _is_note(row.cells, layout, columns)):
            raise layout.ragged(row, unit)
    return sorted(footer + odd)


def _is_note(cells: list[str], layout: Layout, columns: list[pa.ChunkedArray]) -> bool:
    """Whether `cells`, at the end of the file, are a note or a summary. In doubt, they are data."""
    known = looks.known(cells)
    if not known or not layout.numeric or looks.is_value(known[0]):
        return False
    label, position = known[0], cells.index(known[0])
    if position < layout.width and (pc.sum(pc.equal(columns[position], label)).as_py() or 0) > 1:
        return False  # One of the column's levels.
    if _SUMMARY.fullmatch(label):
        return True
    if position in layout.numeric:
        prose = " " in label or label.endswith(":") or len(cells) != layout.width
        numbers = sum(map(is_numeral, known))
        return not numbers or (prose and numbers <= len(known) / 2)
    among_numbers = looks.known(cells[i] for i in layout.numeric if i < len(cells))
    return not any(map(looks.is_value, among_numbers)) and bool(among_numbers or len(known) == 1)
