"""A graph as the tables and arrays that the core takes. _core.pyi describes them."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from distill.backends.graph import Compiled, Graph, Step, digest
from distill.backends.native import _core
from distill.backends.ops import Floats
from distill.backends.schedule import in_groups, places, turned_matrices
from distill.backends.symbols import ARRAYS, Op

_OPERATIONS = {name: number for number, name in enumerate(_core.OPERATIONS.split())}
_TYPES = {np.float64: 0, np.bool_: 0, np.float32: 1, np.int32: 2}  # A flag is 1.0 or 0.0.
_CACHE_LINE = 64
_SMALLEST_SHARED = 1024  # Values in a matrix.

# A model's graphs have the same weights, so they share one copy, in memory and in the cache.
_packed_by_content = WeakValueDictionary[tuple[Any, ...], NDArray[Any]]()


class Program:
    def __init__(self, graph: Graph, *, portable: bool = False) -> None:
        writer = _Writer(graph)
        self._tables, self._arrays = writer.tables(), writer.arrays
        self._parameters, self._rest = writer.parameters, (writer.scratch_bytes, portable)

    def arguments(self, parameters: Sequence[Floats] = ()) -> tuple[Any, ...]:
        arrays = list(self._arrays)
        for number, (position, transposed) in self._parameters.items():
            arrays[number] = _padded(parameters[position].T if transposed else parameters[position])
        return *self._tables, tuple(arrays), *self._rest

    def given(self, parameters: Sequence[Floats] = ()) -> Compiled:
        return _core.Runnable(*self.arguments(parameters)).run


class _Writer:
    """`parameters` has, for each array that is still to come, its position and if it is turned."""

    def __init__(self, graph: Graph) -> None:
        self.arrays: list[NDArray[Any] | None] = []
        self.parameters: dict[int, tuple[int, bool]] = {}
        self._graph, self._steps = graph, graph.steps
        self._values: list[tuple[int, ...]] = []
        self._instructions: list[tuple[int, ...]] = []
        self._numbers: dict[tuple[int, bool], int] = {}
        self._turned = turned_matrices(graph)
        groups = in_groups(graph, _core.MOST_TOGETHER)
        self._offsets, sizes = places(graph, groups, lambda step: (None, _row_bytes(step)))
        self.scratch_bytes = sizes[None]
        self._value(0)
        for group in groups[1:]:
            for done, i in enumerate(group):
                self._write(i, together=len(group) - done)

    def tables(self) -> list[NDArray[np.int64]]:
        outputs = []
        for step, shape in self._graph.outputs.values():
            assert shape is not None
            outputs.append((self._value(step), len(shape), shape[-1] if shape else 0))
        instructions = np.array(self._instructions, np.int64).reshape(-1, 8)
        return [np.array(self._values, np.int64), instructions, np.array(outputs, np.int64)]

    def _write(self, i: int, together: int) -> None:
        step = self._steps[i]
        out, (first, *others) = self._value(i), step.operands
        match step.op:
            case Op.PRODUCT | Op.TRIANGULAR:
                matrix, *bias = others
                turned = step.op is Op.PRODUCT and matrix in self._turned
                self._add(
                    "TRANSPOSED_PRODUCT" if step.detail != turned else "PRODUCT",
                    [out, self._value(first), self._value(matrix, turned), *map(self._value, bias)],
                    triangular=step.op is Op.TRIANGULAR,
                    together=together,
                )
            case Op.COLUMNS:
                self._add("PLACE", [out, self._value(first), self._indices(step.detail)])
            case Op.CONCAT | Op.REPEAT:
                start = 0
                for part in step.operands:
                    columns = range(self._steps[part].width)
                    self._add("PLACE", [out, self._value(part), self._indices(columns)], start)
                    start += len(columns)
            case _:
                self._add(step.op.name, [out, *map(self._value, step.operands)])

    def _add(
        self,
        operation: str,
        values: list[int],
        start: int = 0,
        *,
        triangular: bool = False,
        together: int = 1,
    ) -> None:
        absent = [0] * (4 - len(values))
        row = (_OPERATIONS[operation], *values, *absent, start, triangular, together)
        self._instructions.append(row)

    def _value(self, i: int, turned: bool = False) -> int:
        if (i, turned) not in self._numbers:
            self._values.append(self._described(i, turned))
            self._numbers[i, turned] = len(self._values)
        return self._numbers[i, turned]

    def _described(self, i: int, turned: bool) -> tuple[int, ...]:
        step = self._steps[i]
        if step.op not in ARRAYS:
            return 0, self._offsets[i], _TYPES[step.dtype], 1, step.width
        if step.op is Op.PARAMETER:
            self.parameters[len(self.arrays)] = (step.detail[0], turned)
            self.arrays.append(None)
        else:
            self.arrays.append(_packed(step.detail, turned))
        return len(self.arrays), 0, _TYPES[step.dtype], *step.shape[:: -1 if turned else 1]

    def _indices(self, columns: Sequence[int]) -> int:
        self.arrays.append(_padded(np.array([columns], np.int32)))
        self._values.append((len(self.arrays), 0, _TYPES[np.int32], 1, len(columns)))
        return len(self._values)


def _row_bytes(step: Step) -> int:
    return _whole_rows(step.width * (4 if step.dtype is np.float32 else 8))


def _whole_rows(size: int) -> int:
    return -(-size // _core.ROW_BYTES) * _core.ROW_BYTES


def _padded(matrix: NDArray[Any]) -> NDArray[Any]:
    (rows, columns), size = matrix.shape, matrix.itemsize
    if (width := _whole_rows(columns * size) // size) == columns:
        return np.ascontiguousarray(matrix)
    padded = np.zeros((rows, width), matrix.dtype)
    padded[:, :columns] = matrix
    return padded


def _packed(constant: NDArray[Any], turned: bool) -> NDArray[Any]:
    """Padded, and if it is large, aligned: a vector across two cache lines takes two loads."""
    matrix = constant.T if turned else constant
    if matrix.size < _SMALLEST_SHARED:
        return _padded(matrix)
    key = (digest(constant), constant.dtype, turned)
    if (packed := _packed_by_content.get(key)) is None:
        rows, row_bytes = len(matrix), _whole_rows(matrix.shape[1] * matrix.itemsize)
        memory = np.zeros(rows * row_bytes + _CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % _CACHE_LINE
        packed = memory[start:][: rows * row_bytes].view(matrix.dtype).reshape(rows, -1)
        packed[:, : matrix.shape[1]] = matrix
        _packed_by_content[key] = packed
    return packed
