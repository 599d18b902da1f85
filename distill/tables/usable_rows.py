"""Chooses the rows of a training table that can be used, and warns of the others."""

from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distill.data.selection import Selection
from distill.errors import InvalidInput
from distill.records import brief, counted
from distill.tables.roles import Roles
from distill.tables.table import Table
from distill.tables.totals import ends_in_total
from distill.tables.typed import unfinished_runs

_EMPTIEST_SHOWN = 5  # A warning lists this many columns, so that it fits on a line or two.
# If missing inputs cost more than this share of the rows, it is likely better to drop a column.
_COSTLY_SHARE = 0.2

_Series: TypeAlias = dict[int, pd.Series]  # Parsed columns, by their position in the table.


def finished_rows(
    table: Table,
    chosen: Selection,
    roles: Roles,
    complete: NDArray[np.bool_],
    failed: NDArray[np.bool_],
    columns: _Series,
) -> NDArray[np.bool_]:
    """Mark the `complete` rows, except for runs that stopped early and for a final total."""
    states = {i: rows & complete & ~failed for i, rows in chosen.unfinished.items()}
    used = complete & ~unfinished_runs(table, states)
    numeric = (series for series in columns.values() if series.dtype == np.float64)
    if not set(chosen.targets) & set(roles["keep"]) and ends_in_total(table, numeric):
        used[-1] = False
    if not used.any():
        raise InvalidInput("has no run that finished; list the column of states in `ignore`")
    return used


def complete_rows(
    table: Table, failed: NDArray[np.bool_], *, inputs: _Series, targets: _Series, noise: _Series
) -> NDArray[np.bool_]:
    """Mark the rows with every input, and a failure or some target with its stated noise."""
    gaps = {i: series.isna().to_numpy() for i, series in (inputs | targets | noise).items()}
    lacks_target = np.array([gaps[i] for i in targets])  # p x n
    lacks_all_targets = lacks_target.all(axis=0) & ~failed
    dropped: NDArray[np.bool_] = np.any([*(gaps[i] for i in inputs), lacks_all_targets], axis=0)
    if noise:
        dropped |= (~lacks_target & np.array([gaps[i] for i in noise])).any(axis=0)
    if not dropped.any():
        return ~dropped
    counts = sorted(((n, i) for i, gap in gaps.items() if (n := gap[dropped].sum())), reverse=True)
    where = ", ".join(f"{n:,} in {brief(table.names[i])}" for n, i in counts[:_EMPTIEST_SHOWN])
    advice = "list the emptiest columns in `ignore`"
    if dropped.all():
        raise InvalidInput(f"every row has a missing value ({where}); {advice}")
    remedy = (
        f"; to keep them, {advice}" if (dropped & ~lacks_all_targets).mean() > _COSTLY_SHARE else ""
    )
    share = f"{dropped.sum():,} of {counted(len(table), 'row')}"
    table.warn(f"dropped {share} with missing values ({where}): {table.places(dropped)}{remedy}")
    return ~dropped
