"""Lays out matrices in memory as the C core reads them."""

from collections.abc import Callable
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from distill.backends.graph import digest
from distill.backends.native import _core

Layout: TypeAlias = Callable[[NDArray[Any]], NDArray[Any]]

_CACHE_LINE = 64
# A matrix with at least this many values is aligned and shared between programs.
_MIN_SHARED_VALUES = 1024

# A model's graphs have the same weights, so they share one packed copy of each large matrix, which
# saves both memory and the processor's cache.
_packed_by_content = WeakValueDictionary[tuple[Any, ...], NDArray[Any]]()


def padded_bytes(size: int) -> int:
    """Round `size` bytes up to a multiple of the core's `ROW_BYTES`."""
    return -(-size // _core.ROW_BYTES) * _core.ROW_BYTES


def plain(matrix: NDArray[Any]) -> NDArray[Any]:
    """Return `matrix` in C order, with each row zero-padded to a multiple of `ROW_BYTES`."""
    rows, columns = matrix.shape
    if (width := padded_bytes(columns * matrix.itemsize) // matrix.itemsize) == columns:
        return np.ascontiguousarray(matrix)
    padded = np.zeros((rows, width), matrix.dtype)
    padded[:, :columns] = matrix
    return padded


def transposed(matrix: NDArray[Any]) -> NDArray[Any]:
    return plain(matrix.T)


def upper(matrix: NDArray[Any]) -> NDArray[Any]:
    """Pack an upper-triangular matrix, as core/triangles.h describes."""
    return _strips(_in_groups(matrix))


def lower(matrix: NDArray[Any]) -> NDArray[Any]:
    """Pack the transpose of an upper-triangular matrix, with its rows and its groups reversed."""
    return _strips(_in_groups(matrix.T)[::-1, ::-1])


def repeated(layout: Layout, shape: tuple[int, ...]) -> Layout:
    """Return a quicker form of `layout`, for many float64 matrices of this one shape."""
    if layout not in (upper, lower) or shape[0] * 8 % _core.ROW_BYTES:
        return layout
    places = layout(np.arange(shape[0] ** 2, dtype=np.int64).reshape(shape))
    return lambda matrix: matrix.take(places)


def triangle_shape(size: int, dtype: Any) -> tuple[int, int]:
    """Return the shape of a packed triangle, which has a row for each square tile."""
    side = _core.ROW_BYTES // np.dtype(dtype).itemsize
    groups = -(-size // side)
    return groups * (groups + 1) // 2, side * side


def shared(constant: NDArray[Any], layout: Layout) -> NDArray[Any]:
    """Return `layout(constant)`. A large one is shared between programs, and aligned.

    Alignment matters because a vector that straddles two cache lines takes two loads.
    """
    if constant.size < _MIN_SHARED_VALUES:
        return layout(constant)
    key = (digest(constant), constant.dtype, layout)
    if (packed := _packed_by_content.get(key)) is None:
        matrix = layout(constant)
        memory = np.empty(matrix.nbytes + _CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % _CACHE_LINE
        packed = memory[start:][: matrix.nbytes].view(matrix.dtype).reshape(matrix.shape)
        packed[:] = matrix
        _packed_by_content[key] = packed
    return packed


def _in_groups(square: NDArray[Any]) -> NDArray[Any]:
    """Pad a square matrix to whole groups of columns, and return it as rows x groups x columns."""
    side = _core.ROW_BYTES // square.itemsize
    if missing := -len(square) % side:
        square = np.pad(square, (0, missing))
    return square.reshape(len(square), -1, side)


def _strips(matrix: NDArray[Any]) -> NDArray[Any]:
    _, groups, side = matrix.shape
    packed = np.empty(triangle_shape(len(matrix), matrix.dtype), matrix.dtype)
    free, first = packed.reshape(-1, side), 0
    for end in range(groups % _core.STRIP_GROUPS, groups + 1, _core.STRIP_GROUPS):
        for g in range(first, end):
            part = matrix[g * side if g > first else 0 : (g + 1) * side, g:end]
            count = len(part) * (end - g)
            free[:count].reshape(part.shape)[:] = part
            free = free[count:]
        first = end
    return packed
