"""Count a call's points before reading them, so that one past a limit is refused at once."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from distill import limits
from distill.data import frames
from distill.errors import TooLarge

_DEEPEST = 64  # NumPy's limit, which also ends the descent into a list that holds itself.


def points_shape(x: Any, width: int) -> tuple[int, ...]:
    """`... x N` for points of `width` values, in any form, going by each level's first item."""
    if isinstance(x, Mapping):
        return (max((math.prod(_outline(column)[0]) for column in x.values()), default=0),)
    shape, named = _outline(x)
    if named or shape == (0,) or (len(shape) == 1 and width == 1):
        return shape
    return shape[:-1] or (1,)


def require_answerable(
    shape: tuple[int, ...], inputs: int, outputs: int, gradient: bool, covariance: bool
) -> None:
    """For a prediction at `... x N` points."""
    points, per_point = math.prod(shape), 3 + 2 * inputs * bool(gradient)
    limits.require(points, limits.POINTS, "points in one call")
    if covariance:
        limits.require(shape[-1], limits.COVARIANCE_POINTS, "points of a joint covariance")
        per_point += shape[-1]
    values = points * per_point * outputs
    limits.require(values, limits.ANSWER_VALUES, "numbers in one answer", "Send fewer points.")


def require_drawable(shape: tuple[int, ...], outputs: int, count: int) -> None:
    limits.require(count, limits.DRAWS, "count")
    values = count * math.prod(shape) * outputs
    limits.require(values, limits.DRAW_VALUES, "count x points x outputs")


def require_observable(shape: tuple[int, ...], waiting: int) -> None:
    if (total := waiting + math.prod(shape)) > limits.PENDING_OBSERVATIONS:
        raise TooLarge(
            f"{total:,} observations would be waiting to be distilled in, over the limit of "
            f"{limits.PENDING_OBSERVATIONS:,}. Send fewer at a time, and distil again in between",
            code="too_many_observations",
        )


def _outline(x: Any) -> tuple[tuple[int, ...], bool]:
    """The shape of nested lists and arrays, and whether their items are mappings."""
    shape: tuple[int, ...] = ()
    while isinstance(x, Sequence) and not isinstance(x, str | bytes) and len(shape) < _DEEPEST:
        shape, x = (*shape, len(x)), x[0] if x else None
    own = tuple(x.shape) if isinstance(getattr(x, "shape", None), tuple) else ()
    if own and all(own) and not frames.is_frame(x) and hasattr(x, "flat"):
        x = x.flat[0]
    return shape + own, isinstance(x, Mapping)
