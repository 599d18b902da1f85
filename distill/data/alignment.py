"""Pairs the rows of pandas objects by their index, as pandas itself would."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from distill.data import frames
from distill.data.headings import match_all
from distill.errors import InvalidInput
from distill.records import brief


def aligned(x: Any, y: Any, noise: Any, *, names: Collection[str] = ()) -> tuple[Any, Any, Any]:
    """Return `x`, `y` and `noise` with the rows of every pandas object in the first one's order.

    A series whose labels are among the column `names` is a single row, and is left unchanged.
    """
    index = next((part.index for part in _parts(x, y, noise) if _has_rows(part, names)), None)
    if index is None:
        return x, y, noise

    def reorder_part(part: Any, field: str) -> Any:
        return _in_order(part, index, field) if _has_rows(part, names) else part

    def reorder(value: Any, field: str) -> Any:
        if isinstance(value, Mapping):
            return {name: reorder_part(part, f"{field}[{name!r}]") for name, part in value.items()}
        return reorder_part(value, field)

    return reorder(x, "x"), reorder(y, "y"), reorder(noise, "noise_variance")


def aligned_flags(failed: Any, x: Any, y: Any, *, names: Collection[str] = ()) -> Any:
    """Return the keyword `failed` in the order of the rows that `aligned` returned."""
    index = next((part.index for part in _parts(x, y) if _has_rows(part, names)), None)
    is_labelled = index is not None and _has_rows(failed, ())
    return _in_order(failed, index, "failed") if is_labelled else failed


def _parts(*values: Any) -> Iterator[Any]:
    """Yield each of the `values`, or its columns if it is a mapping."""
    for value in values:
        yield from value.values() if isinstance(value, Mapping) else [value]


def _has_rows(value: Any, names: Collection[str]) -> bool:
    """Return whether `value` is a pandas object whose index labels rows, and not columns."""
    if not (hasattr(value, "iloc") and hasattr(value, "index")):
        return False
    return frames.is_frame(value) or not match_all(list(names), frames.text_labels(value))


def _in_order(value: Any, index: Any, field: str) -> Any:
    """Return `value` with its rows in the order of `index`. Raise if the labels differ."""
    own = value.index
    if len(own) != len(index) or own.equals(index):  # Unequal lengths are refused by the caller.
        return value
    shared = np.asarray(index.to_flat_index().isin(own.to_flat_index()))
    if own.is_unique and index.is_unique and shared.all():
        return value.iloc[own.to_flat_index().get_indexer(index.to_flat_index())]
    # A default index of 0, 1, 2, ... labels nothing, so the rows are paired by position, unless
    # the other index has some of the same labels.
    if not shared.any() and any(one.tolist() == list(range(len(one))) for one in (own, index)):
        return value
    raise InvalidInput(
        f"{field}: its index {brief(own[:10].tolist())} does not line up with that of the other "
        f"columns, {brief(index[:10].tolist())}; give all the same index, or use `.to_numpy()` to "
        "pair the rows by position"
    )
