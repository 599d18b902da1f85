"""Users' arrays to finite float64 arrays, with errors that point at the offending cell."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill.errors import InvalidInput
from distill.ops import Floats
from distill.records import brief

# Variances square a value and kernels square it again, which must stay finite in float64.
LARGEST = 1e75


def cells(value: Any, field: str) -> NDArray[Any]:
    """`value` as a rectangular array: numeric where all of it is, else of objects."""
    if hasattr(value, "detach"):  # A torch tensor, told without importing torch.
        value = value.detach().cpu()
    if np.ma.is_masked(value):
        raise InvalidInput(f"{field}: has masked values; drop or fill them")
    try:
        array = np.asarray(value)
    except (ValueError, TypeError):
        raise InvalidInput(_raggedness(value, field)) from None
    # NumPy would turn the numbers of a mixed row into text.
    return np.asarray(value, dtype=object) if array.dtype.kind in "US" else array


def floats(value: Any, field: str) -> Floats:
    """`value` as a finite float64 array of whatever shape it has."""
    array = cells(value, field)
    if array.dtype.kind not in "biufO":
        raise InvalidInput(f"{field}: expected real numbers, got values of type {array.dtype}")
    try:
        numbers = array.astype(np.float64)
    except (ValueError, TypeError, OverflowError):
        where = next(index for index in np.ndindex(array.shape) if not is_number(array[index]))
        got = brief(array[where])
        raise InvalidInput(f"{_cell(field, where)}: expected a number, got {got}") from None
    require_finite(numbers, field)
    return numbers


def require_finite(numbers: Floats, field: str) -> None:
    fine = np.abs(numbers) <= LARGEST
    if not fine.all():
        where = tuple(np.argwhere(~fine)[0])
        value = float(numbers[where])
        got = "NaN or a missing value" if np.isnan(value) else f"{value:g}"
        size = f" of size at most {LARGEST:g}" if np.isfinite(value) else ""
        raise InvalidInput(f"{_cell(field, where)}: expected a finite number{size}, got {got}")


def is_number(value: Any) -> bool:
    try:
        float(value)
    except (ValueError, TypeError, OverflowError):
        return False
    return True


def targets(value: Any, rows: int, field: str) -> Floats:
    """`n` values or `n x p`, as `n x p`."""
    y = floats(value, field)
    if y.ndim > 2 or 0 in y.shape[1:]:
        raise InvalidInput(f"{field}: expected n values or n x p, got shape {y.shape}")
    y = y.reshape(-1, 1) if y.ndim < 2 else y
    if len(y) != rows:
        raise InvalidInput(f"{field}: has {len(y)} rows, but x has {rows}")
    return y


def noise_like(value: Any, y: Floats, field: str) -> Floats:
    """One noise variance, or one for each value of `y`, as `n x p`."""
    noise = floats(value, field)
    if noise.size == 1:
        noise = np.full(y.shape, noise.item())
    elif noise.ndim == 1 and noise.size == y.size and 1 in y.shape:
        noise = noise.reshape(y.shape)
    if noise.shape != y.shape:
        raise InvalidInput(
            f"{field}: expected one number, or one for each value of y {y.shape}, "
            f"got shape {noise.shape}"
        )
    if (noise < 0).any():
        raise InvalidInput(f"{field}: a variance cannot be negative, got {noise.min():g}")
    return noise


def _cell(field: str, where: tuple[Any, ...]) -> str:
    return field + "".join(f"[{index}]" for index in where)


def _raggedness(value: Any, field: str) -> str:
    def size(row: Any) -> str:
        nested = isinstance(row, list | tuple | np.ndarray)
        return f"{len(row)} value{'s' * (len(row) != 1)}" if nested else "a bare value"

    if isinstance(value, list | tuple):
        for index, row in enumerate(value):
            if size(row) != size(value[0]):
                return (
                    f"{field}: rows are ragged: {field}[{index}] has {size(row)}, "
                    f"but {field}[0] has {size(value[0])}"
                )
    return f"{field}: rows are ragged: expected a rectangular array"
