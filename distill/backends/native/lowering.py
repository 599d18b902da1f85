"""Lowers a graph to the tables and arrays that the C core runs. _core.pyi describes them."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from distill.backends.graph import Compiled, Graph, Step, digest
from distill.backends.native import _core
from distill.backends.ops import Floats
from distill.backends.schedule import allocate_memory, schedule_steps, transposed_matrices
from distill.backends.symbols import ARRAYS, Op

_OPERATIONS = {name: number for number, name in enumerate(_core.OPERATIONS.split())}
# A boolean is stored as 1.0 or 0.0.
_TYPES = {np.float64: 0, np.bool_: 0, np.float32: 1, np.int32: 2}
_CACHE_LINE = 64
# A matrix with at least this many values is aligned and shared between programs.
_MIN_SHARED_VALUES = 1024

# A model's graphs have the same weights, so they share one packed copy of each large matrix, which
# saves both memory and the processor's cache.
_packed_by_content = WeakValueDictionary[tuple[Any, ...], NDArray[Any]]()


class Program:
    """A lowered graph, whose parameters are still to be given. `portable` disables AVX2."""

    def __init__(self, graph: Graph, *, portable: bool = False) -> None:
        writer = _Writer(graph)
        self._tables = writer.tables()
        self._arrays = writer.arrays
        self._parameters = writer.parameters
        self._scratch_bytes = writer.scratch_bytes
        self._portable = portable

    def arguments(self, parameters: Sequence[Floats] = ()) -> tuple[Any, ...]:
        """Return the arguments of `_core.Runnable`, with these values of the parameters."""
        arrays = list(self._arrays)
        for number, (position, transposed) in self._parameters.items():
            arrays[number] = _padded(parameters[position].T if transposed else parameters[position])
        return *self._tables, tuple(arrays), self._scratch_bytes, self._portable

    def given(self, parameters: Sequence[Floats] = ()) -> Compiled:
        """Return the function that runs the program with these values of the parameters."""
        return _core.Runnable(*self.arguments(parameters)).run


class _Writer:
    """Writes the tables of one graph.

    Attributes:
        arrays: the program's arrays, with None in place of each parameter.
        parameters: for each such place, the parameter's position and whether it is stored
            transposed.
    """

    def __init__(self, graph: Graph) -> None:
        self.arrays: list[NDArray[Any] | None] = []
        self.parameters: dict[int, tuple[int, bool]] = {}
        self._graph = graph
        self._steps = graph.steps
        self._values: list[tuple[int, ...]] = []
        self._instructions: list[tuple[int, ...]] = []
        self._numbers: dict[tuple[int, bool], int] = {}
        self._stored_transposed = transposed_matrices(graph)
        groups = schedule_steps(graph, _core.MOST_TOGETHER)
        self._offsets, sizes = allocate_memory(graph, groups, lambda step: (None, _row_bytes(step)))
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
        """Add the instructions of step `i`. `together` counts it and the rest of its group."""
        step = self._steps[i]
        out, (first, *others) = self._value(i), step.operands
        match step.op:
            case Op.PRODUCT | Op.TRIANGULAR:
                matrix, *bias = others
                stored_transposed = step.op is Op.PRODUCT and matrix in self._stored_transposed
                self._add(
                    "TRANSPOSED_PRODUCT" if step.detail != stored_transposed else "PRODUCT",
                    [
                        out,
                        self._value(first),
                        self._value(matrix, stored_transposed),
                        *map(self._value, bias),
                    ],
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

    def _value(self, i: int, stored_transposed: bool = False) -> int:
        """Return the number of step `i` in the table of values, and add it there if it is new."""
        if (i, stored_transposed) not in self._numbers:
            self._values.append(self._value_row(i, stored_transposed))
            self._numbers[i, stored_transposed] = len(self._values)
        return self._numbers[i, stored_transposed]

    def _value_row(self, i: int, stored_transposed: bool) -> tuple[int, ...]:
        """Return the row of step `i` in the table of values, and add its array if it has one."""
        step = self._steps[i]
        if step.op not in ARRAYS:
            return 0, self._offsets[i], _TYPES[step.dtype], 1, step.width
        if step.op is Op.PARAMETER:
            self.parameters[len(self.arrays)] = (step.detail[0], stored_transposed)
            self.arrays.append(None)
        else:
            self.arrays.append(_packed(step.detail, stored_transposed))
        shape = step.shape[::-1] if stored_transposed else step.shape
        return len(self.arrays), 0, _TYPES[step.dtype], *shape

    def _indices(self, columns: Sequence[int]) -> int:
        """Add a constant list of column indices, and return its number in the table of values."""
        self.arrays.append(_padded(np.array([columns], np.int32)))
        self._values.append((len(self.arrays), 0, _TYPES[np.int32], 1, len(columns)))
        return len(self._values)


def _row_bytes(step: Step) -> int:
    return _padded_bytes(step.width * (4 if step.dtype is np.float32 else 8))


def _padded_bytes(size: int) -> int:
    """Round `size` bytes up to a multiple of the core's `ROW_BYTES`."""
    return -(-size // _core.ROW_BYTES) * _core.ROW_BYTES


def _padded(matrix: NDArray[Any]) -> NDArray[Any]:
    """Return `matrix` in C order, with each row zero-padded to a multiple of `ROW_BYTES`."""
    rows, columns = matrix.shape
    size = matrix.itemsize
    if (width := _padded_bytes(columns * size) // size) == columns:
        return np.ascontiguousarray(matrix)
    padded = np.zeros((rows, width), matrix.dtype)
    padded[:, :columns] = matrix
    return padded


def _packed(constant: NDArray[Any], stored_transposed: bool) -> NDArray[Any]:
    """Return a constant padded for the core. A large one is also shared, and aligned.

    Alignment matters because a vector that straddles two cache lines takes two loads.
    """
    matrix = constant.T if stored_transposed else constant
    if matrix.size < _MIN_SHARED_VALUES:
        return _padded(matrix)
    key = (digest(constant), constant.dtype, stored_transposed)
    if (packed := _packed_by_content.get(key)) is None:
        rows = len(matrix)
        row_bytes = _padded_bytes(matrix.shape[1] * matrix.itemsize)
        memory = np.zeros(rows * row_bytes + _CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % _CACHE_LINE
        packed = memory[start:][: rows * row_bytes].view(matrix.dtype).reshape(rows, -1)
        packed[:, : matrix.shape[1]] = matrix
        _packed_by_content[key] = packed
    return packed
