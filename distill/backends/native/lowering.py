"""Lowers a graph to the tables and arrays that the C core runs. _core.pyi describes them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill.backends.graph import Compiled, Graph, Step
from distill.backends.native import _core, packing
from distill.backends.native.packing import Layout
from distill.backends.ops import Floats, Profile
from distill.backends.schedule import allocate_memory, schedule_steps, transposed_matrices
from distill.backends.symbols import ARRAYS, Op, is_run

_OPERATIONS = {name: number for number, name in enumerate(_core.OPERATIONS.split())}
# A boolean is stored as 1.0 or 0.0.
_TYPES = {np.float64: 0, np.bool_: 0, np.float32: 1, np.int32: 2}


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
        for number, (position, layout) in self._parameters.items():
            arrays[number] = layout(parameters[position])
        return *self._tables, tuple(arrays), self._scratch_bytes, self._portable

    def given(self, parameters: Sequence[Floats] = ()) -> Compiled:
        """Return the function that runs the program with these values of the parameters."""
        return _core.Runnable(*self.arguments(parameters)).run


class _Writer:
    """Writes the tables of one graph.

    Attributes:
        arrays: the program's arrays, with None in place of each parameter.
        parameters: for each such place, the parameter's position and its layout.
    """

    def __init__(self, graph: Graph) -> None:
        self.arrays: list[NDArray[Any] | None] = []
        self.parameters: dict[int, tuple[int, Layout]] = {}
        graph, self._picks = _without_copies(graph)
        self._graph, self._steps = graph, graph.steps
        self._values: list[tuple[int, ...]] = []
        self._instructions: list[tuple[int, ...]] = []
        self._numbers: dict[tuple[int, Layout], int] = {}
        self._stored_transposed = transposed_matrices(graph)
        used = {operand for step in graph.steps for operand in step.operands}
        used |= {0, *(output.step for output in graph.outputs.values())}
        groups = [group for group in schedule_steps(graph, _core.MOST_TOGETHER) if group[0] in used]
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
            case Op.SUM_SQUARES:
                self._add("DOT", [out, self._value(first), self._value(first)])
            case Op.PROFILE:
                profile: Profile = step.detail
                numbers = self._row([profile.rate, *profile.coefficients], step.dtype)
                values = [out, self._value(first), self._value(others[0]), numbers]
                self._add("GAUSSIAN" if profile.degree is None else "MATERN", values)
            case Op.PRODUCT:
                matrix, *bias = others
                is_transposed = matrix in self._stored_transposed
                name = "TRANSPOSED_PRODUCT" if step.detail != is_transposed else "PRODUCT"
                if name == "TRANSPOSED_PRODUCT" and step.width == 1 and not bias:
                    name, together = "DOT", 1
                weights = self._value(
                    matrix, packing.transposed if is_transposed else packing.plain
                )
                values = [out, self._value(first), weights, *map(self._value, bias)]
                self._add(name, values, together=together)
            case Op.TRIANGULAR:
                order = np.array(self._picks.get(i, range(step.width)))
                padded = _row_bytes(step) // np.dtype(step.dtype).itemsize
                order = np.pad(order, (0, padded - step.width), "edge")[:: -1 if step.detail else 1]
                matrix = self._value(others[0], packing.lower if step.detail else packing.upper)
                values = [out, self._value(first), matrix, self._row(order, np.int32)]
                self._add("TRIANGULAR", values, is_reversed=step.detail, together=together)
            case Op.COLUMNS:
                values = [out, self._value(first), self._row(step.detail, np.int32)]
                self._add("COPY" if is_run(step.detail) else "GATHER", values)
            case Op.CONCAT | Op.REPEAT:
                start = 0
                for part in step.operands:
                    width = self._steps[part].width
                    values = [out, self._value(part), self._row(range(width), np.int32)]
                    self._add("COPY", values, start)
                    start += width
            case _:
                self._add(step.op.name, [out, *map(self._value, step.operands)])

    def _add(
        self,
        operation: str,
        values: list[int],
        start: int = 0,
        *,
        is_reversed: bool = False,
        together: int = 1,
    ) -> None:
        absent = [0] * (4 - len(values))
        row = (_OPERATIONS[operation], *values, *absent, start, is_reversed, together)
        self._instructions.append(row)

    def _value(self, i: int, layout: Layout = packing.plain) -> int:
        """Return the number of step `i` in the table of values, and add it there if it is new."""
        if (i, layout) not in self._numbers:
            self._values.append(self._value_row(i, layout))
            self._numbers[i, layout] = len(self._values)
        return self._numbers[i, layout]

    def _value_row(self, i: int, layout: Layout) -> tuple[int, ...]:
        """Return the row of step `i` in the table of values, and add its array if it has one."""
        step = self._steps[i]
        if step.op not in ARRAYS:
            return 0, self._offsets[i], _TYPES[step.dtype], 1, step.width
        if step.op is Op.PARAMETER:
            self.parameters[len(self.arrays)] = (
                step.detail[0],
                packing.repeated(layout, step.shape),
            )
            self.arrays.append(None)
        else:
            self.arrays.append(packing.shared(step.detail, layout))
        shape = step.shape[::-1] if layout is packing.transposed else step.shape
        if layout in (packing.upper, packing.lower):
            shape = packing.triangle_shape(step.width, step.dtype)
        return len(self.arrays), 0, _TYPES[step.dtype], *shape

    def _row(self, numbers: Any, dtype: Any) -> int:
        """Add a constant row, and return its number in the table of values."""
        self.arrays.append(packing.plain(np.array([numbers], dtype)))
        self._values.append((len(self.arrays), 0, _TYPES[dtype], 1, len(numbers)))
        return len(self._values)


def _without_copies(graph: Graph) -> tuple[Graph, dict[int, tuple[int, ...]]]:
    """Let steps read past those that only copy, and return the columns that triangles now pick.

    Triangular products with one matrix may run together on one list of columns, so they pick none.
    """
    steps, picks = list(graph.steps), {}
    alike = Counter((step.operands[1], step.detail) for step in steps if step.op is Op.TRIANGULAR)
    for i, step in enumerate(graph.steps):
        sources = [graph.steps[operand] for operand in step.operands]
        if step.op is Op.CONCAT:
            pairs = zip(step.operands, sources, strict=True)
            operands = [one.operands[0] if one.op is Op.REPEAT else j for j, one in pairs]
            steps[i] = step._replace(operands=tuple(operands))
        is_alone = step.op is Op.TRIANGULAR and alike[step.operands[1], step.detail] == 1
        if is_alone and sources[0].op is Op.COLUMNS:
            steps[i] = step._replace(operands=(sources[0].operands[0], step.operands[1]))
            picks[i] = sources[0].detail
    return Graph(tuple(steps), graph.outputs), picks


def _row_bytes(step: Step) -> int:
    return packing.padded_bytes(step.width * (4 if step.dtype is np.float32 else 8))
