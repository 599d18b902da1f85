"""Pairs the rows of pandas objects by their index, as pandas itself would."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from distill.data import frames
from distill.data.headings import match_all
from distill.errors import InvalidInput
from distill.records import brief


def aligned(x: Any, y: Any, noise: Any, *, names: Collection[str] = ()) -> tuple[Any, Any, Any]:
    """`x`, `y` and `noise`, with the rows of each frame or series in the order of the first one.

    A series that is labelled by the `names` of columns is one row, and stays as it is.
    """
    index = next((part.index for part in _parts(x, y, noise) if _has_rows(part, names)), None)

    def reordered(value: Any, field: str) -> Any:
        if isinstance(value, Mapping):
            return {
                name: _in_order(part, index, f"{field}[{name!r}]")
                if _has_rows(part, names)
                else part
                for name, part in value.items()
            }
        return _in_order(value, index, field) if _has_rows(value, names) else value

    if index is None:
        return x, y, noise
    return reordered(x, "x"), reordered(y, "y"), reordered(noise, "noise_variance")


def _parts(*values: Any) -> Iterator[Any]:
    for value in values:
        yield from value.values() if isinstance(value, Mapping) else [value]


def _has_rows(value: Any, names: Collection[str]) -> bool:
    if not (hasattr(value, "iloc") and hasattr(value, "index")):
        return False
    return frames.is_frame(value) or not match_all(list(names), frames.text_labels(value))


def _in_order(value: Any, index: Any, field: str) -> Any:
    own = value.index
    if len(own) != len(index) or own.equals(index):  # Unequal lengths are refused by the caller.
        return value
    shared = np.asarray(index.to_flat_index().isin(own.to_flat_index()))
    if own.is_unique and index.is_unique and shared.all():
        return value.iloc[own.to_flat_index().get_indexer(index.to_flat_index())]
    # An index that only counts the rows says nothing, unless the other one uses the same labels.
    if not shared.any() and any(one.tolist() == list(range(len(one))) for one in (own, index)):
        return value
    raise InvalidInput(
        f"{field}: its index {brief(own[:10].tolist())} does not line up with that of the other "
        f"columns, {brief(index[:10].tolist())}; give all the same index, or use `.to_numpy()` to "
        "pair the rows by position"
    )
