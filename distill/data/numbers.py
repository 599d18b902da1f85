"""Converts users' arrays to finite float64 arrays, with errors that point at the faulty cell."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.errors import InvalidInput
from distill.records import brief, counted

# Variances square a value and kernels square it again, which must stay finite in float64.
LARGEST = 1e75

_MAX_DIMENSIONS = 16  # No batch of points has more, and this is well within NumPy's own limit.
_PLAIN = frozenset({float, int})
# Python and NumPy would turn these into floats, dropping an imaginary part or a unit.
_NOT_REAL = (complex, np.complexfloating, np.datetime64, np.timedelta64, bytes)


def cells(value: Any, field: str) -> NDArray[Any]:
    """Return `value` as a rectangular array: numeric if all of it is, and otherwise of objects."""
    if type(value) is np.ndarray and value.dtype.kind == "f" and value.ndim <= _MAX_DIMENSIONS:
        return value
    if hasattr(type(value), "detach"):  # This recognises a tensor without importing torch.
        value = value.detach().cpu()
    if np.ma.isMaskedArray(value) and np.ma.is_masked(value):
        raise InvalidInput(f"{field}: has masked values; drop or fill them")
    try:
        array = _from_lists(value) if isinstance(value, list | tuple) else np.asarray(value)
    except (ValueError, TypeError):
        raise InvalidInput(_ragged_message(value, field)) from None
    if array.ndim > _MAX_DIMENSIONS:
        raise InvalidInput(f"{field}: is nested too deeply")
    return array.astype(object) if array.dtype.kind in "UST" else array


def _from_lists(lists: Sequence[Any]) -> NDArray[Any]:
    """Convert nested lists to an array. Raise `ValueError` if they are ragged."""
    # If one cell is text, NumPy by default makes every cell a string as long as the longest.
    objects = np.array(lists, dtype=object)
    kinds = set(map(type, objects.ravel().tolist()))
    if kinds <= _PLAIN and float in kinds:
        with contextlib.suppress(OverflowError):
            return objects.astype(np.float64)
    if any(issubclass(kind, list | tuple | np.ndarray) for kind in kinds) and _is_uneven(objects):
        raise ValueError("ragged")
    mixed = len(kinds) > 1 and any(issubclass(kind, _NOT_REAL) for kind in kinds)
    if mixed or any(issubclass(kind, str | bytes) for kind in kinds):
        return objects
    return np.asarray(lists)


def _is_uneven(objects: NDArray[Any]) -> bool:
    """Return whether some cell is itself a sequence, as NumPy leaves it for ragged rows."""
    return any(isinstance(cell, list | tuple) or np.ndim(cell) for cell in objects.ravel())


def floats(value: Any, field: str, *, gaps: bool = False) -> Floats:
    """Return `value` as a finite float64 array of the same shape. With `gaps`, NaN is allowed."""
    array = cells(value, field)
    if array.dtype.kind == "O":
        numbers = [_number(cell) for cell in array.ravel().tolist()]
        if None in numbers:
            where = np.unravel_index(numbers.index(None), array.shape)
            got = brief(array[where])
            raise InvalidInput(f"{_cell_name(field, where)}: expected a number, got {got}")
        array = np.array(numbers).reshape(array.shape)
    elif array.dtype.kind not in "biuf":
        raise InvalidInput(f"{field}: expected real numbers, got values of type {array.dtype}")
    elif array.dtype.itemsize > 8:  # A long double is checked first, since its cast could overflow.
        require_finite(array, field, gaps=gaps)
    result = array.astype(np.float64)
    require_finite(result, field, gaps=gaps)
    return result


def require_finite(numbers: Floats, field: str, *, gaps: bool = False) -> None:
    """Raise if a number is over `LARGEST` in size, or is NaN where `gaps` are not allowed."""
    allowed = ~(np.abs(numbers) > LARGEST) if gaps else np.abs(numbers) <= LARGEST
    if not allowed.all():
        where = tuple(np.argwhere(~allowed)[0])
        value = float(numbers[where])
        got = "NaN or a missing value" if np.isnan(value) else f"{value:g}"
        size = f" of size at most {LARGEST:g}" if np.isfinite(value) else ""
        raise InvalidInput(f"{_cell_name(field, where)}: expected a finite number{size}, got {got}")


def require_positive(column: Floats, field: str) -> None:
    """Raise if a column that is modelled as its logarithm has a value of 0 or less."""
    if len(rows := np.flatnonzero(column <= 0)):
        got = f"got {column.flat[rows[0]]:g}"
        raise InvalidInput(f"{field}[{rows[0]}]: is listed in `log`, so it must be above 0, {got}")


def require_binary(column: Floats, field: str) -> None:
    """Raise if a pass/fail column has a value other than 0, 1 or NaN."""
    if len(rows := np.flatnonzero((column != 0) & (column != 1) & ~np.isnan(column))):
        raise InvalidInput(
            f"{field}[{rows[0]}]: is a pass/fail output, so it must be true or false, or 1 or 0, "
            f"got {column.flat[rows[0]]:g}"
        )


def is_number(value: Any) -> bool:
    """Return whether `value` is a real number or text that spells one, and is not missing."""
    return not is_missing(value) and _number(value) is not None


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN, or pandas' NA or NaT."""
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _number(value: Any) -> float | None:
    """Return `value` as a float, NaN if it is missing, or None if it is not a number."""
    if type(value) is float:
        return value
    # Python reads "1_2" as twelve, but people mean a label.
    if isinstance(value, _NOT_REAL) or (isinstance(value, str) and "_" in value):
        return None
    try:
        return float(value)
    except (ValueError, TypeError, OverflowError):
        return np.nan if is_missing(value) else None


def targets(
    value: Any, rows: int, field: str, *, may_be_empty: NDArray[np.bool_] | None = None
) -> Floats:
    """Return the outputs, given as n values or as n x p, as an n x p array.

    A row may lack some of several outputs, as NaN, but not all of them unless it `may_be_empty`.
    """
    y = floats(value, field, gaps=True)
    if y.ndim > 2 or 0 in y.shape[1:]:
        raise InvalidInput(f"{field}: expected n values or n x p, got shape {y.shape}")
    y = y.reshape(-1, 1) if y.ndim < 2 else y
    if len(y) != rows:
        raise InvalidInput(f"{field}: has {len(y)} rows, but x has {rows}")
    is_empty = np.isnan(y).all(axis=1)
    if len(empty := np.flatnonzero(is_empty if may_be_empty is None else is_empty & ~may_be_empty)):
        several = " for at least one output" if y.shape[1] > 1 else ""
        raise InvalidInput(
            f"{field}[{empty[0]}]: expected a finite number{several}, got NaN or a missing value"
            + ("" if may_be_empty is None else "; if that run failed, mark it in `failed`")
        )
    return y


def noise_like(value: Any, y: Floats, field: str, *, gaps: bool = False) -> Floats:
    """Broadcast noise variances to the shape of `y`, n x p.

    `value` is one variance, one for each output, or one for each value of `y`. With `gaps`, the
    noise of a measured value may be NaN.
    """
    noise = floats(value, field, gaps=gaps or bool(np.isnan(y).any()))
    if noise.size == 1:
        noise = np.full(y.shape, noise.item())
    elif noise.ndim == 1 and noise.size == y.size and 1 in y.shape:
        noise = noise.reshape(y.shape)
    elif noise.shape == (1, y.shape[1]) or noise.shape == y.shape[1:] != y.shape[:1]:
        # With as many rows as outputs, a flat list could mean either.
        noise = np.tile(noise, (len(y), 1))
    if noise.shape != y.shape:
        raise InvalidInput(
            f"{field}: expected one number, or one for each value of y {y.shape}, "
            f"got shape {noise.shape}"
        )
    noise = np.where(np.isnan(y), 0.0, noise)  # A value that was not measured needs no noise.
    require_finite(noise, field, gaps=gaps)
    if (noise < 0).any():
        raise InvalidInput(f"{field}: a variance cannot be negative, got {np.nanmin(noise):g}")
    return noise


def _cell_name(field: str, where: tuple[Any, ...]) -> str:
    """Name a cell for a message, as in "x[3][1]"."""
    return field + "".join(f"[{index}]" for index in where)


def _ragged_message(value: Any, field: str) -> str:
    """Return the message for ragged rows, which names the first row of another length."""

    def size(row: Any) -> str:
        nested = isinstance(row, list | tuple) or (isinstance(row, np.ndarray) and row.ndim > 0)
        return counted(len(row), "value") if nested else "a bare value"

    if isinstance(value, list | tuple):
        for index, row in enumerate(value):
            if size(row) != size(value[0]):
                return (
                    f"{field}: rows are ragged: {field}[{index}] has {size(row)}, "
                    f"but {field}[0] has {size(value[0])}"
                )
    return f"{field}: rows are ragged: expected a rectangular array"
