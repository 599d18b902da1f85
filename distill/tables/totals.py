"""Recognises a last row that is the total of the others, though it has no label."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from distill.tables.table import Table

_MIN_ROWS = 6  # In fewer rows the last may be a sum by chance, as in 1, 2, 3.
_RTOL = 1e-4  # A total may have been saved with fewer digits than its terms.


def ends_in_total(table: Table, numeric_columns: Iterable[ArrayLike]) -> bool:
    """Return whether the last row is the sum of the others in every column, and warn if so."""
    columns = [np.asarray(column) for column in numeric_columns]
    if len(columns) < 2 or len(table) < _MIN_ROWS:
        return False
    last = np.array([column[-1] for column in columns])
    sums = np.array([np.nansum(column[:-1]) for column in columns])
    # A sum of 0 does not count, since the centre point of a symmetric design is one.
    if not (np.allclose(last, sums, rtol=_RTOL, atol=0) and last.all()):
        return False
    total = f"{table.row_noun} {table.rows[-1]}, which is the total of the rows above it"
    table.warn(f"left out {total}; list the target in `keep` if it is data")
    return True
