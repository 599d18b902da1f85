"""Tell the notes and totals under a table from its last rows of data."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distill.tables import looks
from distill.tables.layout import Layout
from distill.tables.numerals import is_numeral

_SUMMARY = re.compile(
    r"((grand |sub)?totals?|sum|mean|average|avg|median|std|stdev|sd|min|max|count|summe|gesamt):?",
    re.IGNORECASE,
)

_FEWEST_ROWS_OF_A_TOTAL = 5  # With fewer, as in 1, 2, 3, chance makes one too easily.
_ROUNDING = 1e-4


def ends_in_total(columns: Iterable[pd.Series]) -> bool:
    """Whether the last row, though it has no label, is the sum of the others in every column."""
    numbers = [values for values in columns if values.dtype == np.float64]
    if len(numbers) < 2 or len(numbers[0]) <= _FEWEST_ROWS_OF_A_TOTAL:
        return False
    last = np.array([values.iloc[-1] for values in numbers])
    sums = np.array([values.iloc[:-1].sum() for values in numbers])
    # The centre point of a symmetric design is a sum too, of 0.
    return bool(np.allclose(last, sums, rtol=_ROUNDING, atol=0) and last.all())


def is_footer(cells: list[str], layout: Layout, columns: list[pa.ChunkedArray]) -> bool:
    """Whether `cells`, at the end of the file, are a note or a summary. In doubt, they are data."""
    known = looks.known(cells)
    if not known or not layout.numeric or looks.is_value(known[0]):
        return False
    label, position = known[0], cells.index(known[0])
    if (
        position < layout.width
        and pc.sum(pc.equal(columns[position], label), min_count=0).as_py() > 1
    ):
        return False  # One of the column's levels.
    if _SUMMARY.fullmatch(label):
        return True
    if position in layout.numeric:
        prose = " " in label or label.endswith(":") or len(cells) != layout.width
        numbers = sum(map(is_numeral, known))
        return not numbers or (prose and numbers <= len(known) / 2)
    among_numbers = looks.known(cells[i] for i in layout.numeric if i < len(cells))
    return not any(map(looks.is_value, among_numbers)) and bool(among_numbers or len(known) == 1)
