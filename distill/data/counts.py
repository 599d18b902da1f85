"""Counts a call's points before they are read, so that a call over a limit is refused at once."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from distill import limits
from distill.data import frames
from distill.errors import TooLarge

_MAX_DEPTH = 64  # This is NumPy's limit. It also ends the descent into a list that holds itself.


def points_shape(x: Any, width: int) -> tuple[int, ...]:
    """Return the batch shape, `... x N`, of points that have `width` values each.

    `x` may be in any form that a model takes. Only the first item of each nested list is looked at.
    """
    if isinstance(x, Mapping):
        return (max((math.prod(_nested_shape(column)[0]) for column in x.values()), default=0),)
    shape, named = _nested_shape(x)
    if named or shape == (0,) or (len(shape) == 1 and width == 1):
        return shape
    return shape[:-1] or (1,)


def require_answerable(
    shape: tuple[int, ...], inputs: int, outputs: int, gradient: bool, covariance: bool
) -> None:
    """Raise if a prediction at points of the batch `shape` would be over a limit."""
    points = math.prod(shape)
    per_point = 3
    if gradient:
        per_point += 2 * inputs
    limits.require(points, limits.POINTS, "points in one call")
    if covariance:
        limits.require(shape[-1], limits.COVARIANCE_POINTS, "points of a joint covariance")
        per_point += shape[-1]
    values = points * per_point * outputs
    limits.require(values, limits.ANSWER_VALUES, "numbers in one answer", "Send fewer points.")


def require_drawable(shape: tuple[int, ...], outputs: int, count: int) -> None:
    """Raise if `count` posterior draws at points of the batch `shape` would be over a limit."""
    limits.require(count, limits.DRAWS, "count")
    values = count * math.prod(shape) * outputs
    limits.require(values, limits.DRAW_VALUES, "count x points x outputs")


def require_observable(shape: tuple[int, ...], waiting: int) -> None:
    """Raise if these observations and the `waiting` ones would be too many to keep pending."""
    if (total := waiting + math.prod(shape)) > limits.PENDING_OBSERVATIONS:
        raise TooLarge(
            f"{total:,} observations would be waiting to be distilled in, over the limit of "
            f"{limits.PENDING_OBSERVATIONS:,}. Send fewer at a time, and distil again in between",
            code="too_many_observations",
        )


def _nested_shape(x: Any) -> tuple[tuple[int, ...], bool]:
    """Return the shape of nested lists and arrays, and whether their items are mappings."""
    shape: tuple[int, ...] = ()
    while isinstance(x, Sequence) and not isinstance(x, str | bytes) and len(shape) < _MAX_DEPTH:
        shape = (*shape, len(x))
        x = x[0] if x else None
    own = tuple(x.shape) if isinstance(getattr(x, "shape", None), tuple) else ()
    if own and all(own) and not frames.is_frame(x) and hasattr(x, "flat"):
        x = x.flat[0]
    return shape + own, isinstance(x, Mapping)
