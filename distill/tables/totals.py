"""Recognises a last row that is the total of the others, though it has no label."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from distill.tables.table import Table

_FEWEST_ROWS = 6  # Fewer add up by chance, as 1, 2, 3 does.
_ROUNDING = 1e-4  # Of a total that was saved with fewer digits than its terms.


def ends_in_total(table: Table, numeric_columns: Iterable[ArrayLike]) -> bool:
    """Whether the last row is the sum of the others in every column. If so, the table warns."""
    columns = [np.asarray(column) for column in numeric_columns]
    if len(columns) < 2 or len(table) < _FEWEST_ROWS:
        return False
    last = np.array([column[-1] for column in columns])
    sums = np.array([np.nansum(column[:-1]) for column in columns])
    # The centre point of a symmetric design is a sum too, of 0.
    if not (np.allclose(last, sums, rtol=_ROUNDING, atol=0) and last.all()):
        return False
    total = f"{table.unit} {table.rows[-1]}, which is the total of the rows above it"
    table.warn(f"left out {total}; list the target in `keep` if it is data")
    return True
