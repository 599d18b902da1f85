"""Recognises the rows of a table that the model has been given before.

Users keep one sheet, add rows to it, and observe the whole sheet again. Counting the old rows twice
would shrink the variance on no evidence. A real replicate can also equal an earlier row, so a row
counts as a copy only if the batch that it first came in has come again too.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.pipeline.distillation import Distillation
from distill.pipeline.listing import first_table
from distill.pipeline.observations import Observations

Repeats: TypeAlias = Literal["skip", "keep"]
Cells: TypeAlias = NDArray[np.bool_]

# Values are equal within this share. A spreadsheet keeps 15 digits, and a logarithm and back loses
# one more.
_SAME = 1e-13
_FEWEST_TO_RECOGNISE = 3  # Fewer distinct results may all be equal to earlier ones by chance.


def without_copies(model: Distillation, earlier: Observations, new: Observations) -> Observations:
    """Blank the values and the failures in `new` that only repeat earlier rows.

    A row may be a copy in part, when a second output has been filled in since it was first sent.
    """
    if len(new) == 1:
        return new
    table, kept = first_table(model)[1], ~model.row_index.is_forgotten(earlier)
    known = Observations.concatenate([table, earlier[kept]])
    batch = np.append(np.full(len(table), -1), np.cumsum(earlier.starts)[kept])
    both = _with_failure_as_a_result(Observations.concatenate([known, new]))
    copied = _copied_cells(both[: len(known)], batch, both[len(known) :])
    if (size := model.options.window) and len(earlier) - model.distilled >= size:
        window = both[len(known) - np.count_nonzero(kept[model.distilled :]) : len(known)]
        copied[_older_than(window, both[len(known) :], copied)] = True
    y, failed = np.where(copied[:, :-1], np.nan, new.y), new.failed * ~copied[:, -1]
    return replace(new, y=y, failed=failed)


def _older_than(window: Observations, new: Observations, copied: Cells) -> slice:
    """Find the rows of a sheet that lie beyond its copy of a full window's oldest row.

    Those have left the window, and would else come back as the latest.
    """
    equal = sorted(_equal_rows(window, new).items())
    places = [int(rows[0]) for _, rows in equal if copied[rows].any()]
    if not places:
        return slice(0)
    return slice(places[0]) if places[0] <= places[-1] else slice(places[0] + 1, None)


def _with_failure_as_a_result(rows: Observations) -> Observations:
    """Add a column of results that numbers the settings at which runs failed.

    Failures at different settings then count as different results, as they are no coincidence.
    """
    column, failed = np.full(len(rows), np.nan), rows.failed > 0
    column[failed] = np.unique(_keys(rows.x[failed]), axis=0, return_inverse=True)[1].ravel()
    return replace(rows, y=np.column_stack([rows.y, column]))


def _keys(x: Floats) -> NDArray[np.float32]:
    """Round inputs, so that those which a spreadsheet has rewritten are still equal."""
    with np.errstate(over="ignore"):
        return (x + 0.0).astype(np.float32)


def _copied_cells(known: Observations, batch: Floats, new: Observations) -> Cells:
    """Mark the values of `new.y` that repeat `known` rows, each of which came in a `batch`."""
    candidates = _equal_rows(known, new)
    if not candidates:
        return np.zeros(new.y.shape, bool)
    found = np.zeros(len(known), bool)
    for own in (np.flatnonzero(batch == one) for one in np.unique(batch[list(candidates)])):
        recurs = _paired(own, candidates, known, new)[0]
        found[own] = _came_again(known.y[own], recurs)
    everything = np.arange(len(known))
    if _came_again(known.y, _paired(everything, candidates, known, new)[0]):
        found[:] = True
    return _paired(everything[found], candidates, known, new)[1]


def _came_again(y: Floats, recurs: NDArray[np.bool_]) -> bool:
    """Say whether a batch was sent again: whole, or with a few rows corrected or deleted.

    A pass/fail or coarsely rounded result repeats by chance, so a part of a batch is recognised
    only if most of its results differ from each other.
    """
    if recurs.all():
        return True
    distinct = len(np.unique(np.nan_to_num(y[recurs], nan=np.inf), axis=0))
    return distinct >= _FEWEST_TO_RECOGNISE and 2 * distinct > len(y)


def _equal_rows(known: Observations, new: Observations) -> dict[int, NDArray[np.intp]]:
    """Map each known row to the new rows that have its inputs and all of its results."""
    old_keys, new_keys = _keys(known.x), _keys(new.x)  # These only narrow the search.
    groups = defaultdict[bytes, list[int]](list)
    for row, key in enumerate(new_keys):
        groups[key.tobytes()].append(row)
    at_input = {key: np.array(rows) for key, rows in groups.items()}
    old_values, new_values = (np.hstack([rows.x, rows.y]) for rows in (known, new))
    equal = {}
    for row in np.flatnonzero(np.isin(old_keys[:, 0], new_keys[:, 0])).tolist():
        if (rows := at_input.get(old_keys[row].tobytes())) is not None:
            values = old_values[row]
            same = np.abs(new_values[rows] - values) <= _SAME * np.abs(values)
            if len(rows := rows[(same | np.isnan(values)).all(axis=1)]):
                equal[row] = rows
    return equal


def _paired(
    rows: NDArray[np.intp],
    candidates: dict[int, NDArray[np.intp]],
    known: Observations,
    new: Observations,
) -> tuple[NDArray[np.bool_], Cells]:
    """Pair each of the known `rows` with at most one new row, and use no new value twice.

    Returns which of those rows found a partner, and the cells of `new.y` that they account for.
    """
    recurs, used = np.zeros(len(rows), bool), np.zeros(new.y.shape, bool)
    for i, row in enumerate(rows.tolist()):
        if (partners := candidates.get(row)) is not None:
            measured = ~np.isnan(known.y[row])
            if len(free := partners[~(used[partners] & measured).any(axis=1)]):
                used[free[0]] |= measured
                recurs[i] = True
    return recurs, used
