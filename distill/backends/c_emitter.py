"""Writes graphs as C99 functions of one point, which also compile as C++ and use only the stack."""

import re
from collections.abc import Iterator
from string import Template
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from distill.backends.graph import Graph, digest
from distill.backends.schedule import allocate_memory, schedule_steps, transposed_matrices
from distill.backends.symbols import Op

_TYPES = {np.float32: "float", np.float64: "double", np.bool_: "double", np.int32: "int"}
# Numbers are formatted this many at a time, since that holds the interpreter lock.
_NUMBERS_PER_CALL = 2**12
_LINE = re.compile(rb"(?:[^,]+,){1,4}")

# These are the elementwise formulas. `$f` is the suffix of the math functions for float. Each
# formula propagates a NaN in `$a`.
_FORMULAS = {
    Op.CAST: "($type)$a",
    Op.REPEAT: "$a",
    Op.ADD: "$a + $b",
    Op.SUBTRACT: "$a - $b",
    Op.MULTIPLY: "$a * $b",
    Op.DIVIDE: "$a / $b",
    Op.MAXIMUM: "$a < $b ? $b : $a",
    Op.MINIMUM: "$a > $b ? $b : $a",
    Op.EQUAL: "$a == $b",
    Op.ROUND: "rint$f($a)",
    Op.EXP: "exp$f($a)",
    Op.LOG: "log$f($a)",
    Op.SQRT: "sqrt$f($a)",
    Op.SIN: "sin$f($a)",
    Op.TANH: "tanh$f($a)",
    Op.SIGMOID: "1 / (1 + exp$f(-$a))",
    Op.SILU: "$a / (1 + exp$f(-$a))",
    Op.SOFTPLUS: "($a < 0 ? 0 : $a) + log1p$f(exp$f(-fabs$f($a)))",
    Op.RECIPROCAL: "1 / $a",
    Op.INVERSE_SQUARE: "1 / ($a * $a)",
}

_ROUTINES = {
    "dot": """
/* Dot product. Eight partial sums round less than one, and let the compiler vectorise. */
static $type ${prefix}_dot_$type(const $type *a, const $type *b, int n) {
    $type sums[8] = {0, 0, 0, 0, 0, 0, 0, 0}, total = 0;
    int i = 0;
    for (; i < n / 8 * 8; i += 8)
        for (int j = 0; j < 8; j++) sums[j] += a[i + j] * b[i + j];
    for (; i < n; i++) total += a[i] * b[i];
    for (int j = 0; j < 8; j++) total += sums[j];
    return total;
}""",
    "times": """
/* y = x m. If m is upper triangular, each row is stored from its diagonal on. */
static void ${prefix}_times_$type($type *y, const $type *x, const $type *m,
        int rows, int columns, int upper) {
    for (int j = 0; j < columns; j++) y[j] = 0;
    for (int i = 0; i < rows; i++) {
        const int start = upper ? i : 0;
        const $type factor = x[i];
        for (int j = start; j < columns; j++) y[j] += factor * *m++;
    }
}""",
    "transposed": """
/* y = x m', with m stored row by row, and from its diagonal on if it is upper triangular. */
static void ${prefix}_transposed_$type($type *y, const $type *x, const $type *m,
        int rows, int columns, int upper) {
    for (int i = 0; i < rows; i++) {
        const int start = upper ? i : 0;
        y[i] = ${prefix}_dot_$type(x + start, m, columns - start);
        m += columns - start;
    }
}""",
    "distance": """
/* The squared distance from x to each column of m. */
static void ${prefix}_distance_$type($type *y, const $type *x, const $type *m,
        int rows, int columns) {
    for (int j = 0; j < columns; j++) y[j] = 0;
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < columns; j++, m++) y[j] += (x[i] - *m) * (x[i] - *m);
}""",
}


class CSource:
    """Collects static C functions that share their constant arrays. Names start with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.array_bytes = 0
        self._arrays: dict[tuple[Any, ...], str] = {}
        self._routines: set[tuple[str, str]] = set()
        self._parts: list[str] = []

    def function(self, name: str, graph: Graph) -> int:
        """Add `graph` as `int prefix_name(x, outputs...)`, and return its stack size in bytes.

        The C function returns the graph's boolean output.
        """
        body = _Body(self, graph)
        outputs = (f"double *{key}" for key, output in graph.outputs.items() if output.shape)
        head = f"static int {self.prefix}_{name}({', '.join(['const double *x', *outputs])}) {{"
        self._parts.append("\n    ".join([head, *body.lines()]) + "\n}")
        return body.stack_bytes

    def array(self, values: NDArray[Any]) -> str:
        """Return the name of a constant array that holds `values`, and add it if it is new."""
        values = values.ravel()
        if (key := (digest(values), values.dtype)) not in self._arrays:
            name = self._arrays[key] = f"{self.prefix}_array{len(self._arrays)}"
            head = f"static const {_TYPES[values.dtype.type]} {name}[{len(values)}] = {{\n"
            self._parts.append("".join([head, *_literals(values), "};"]))
            self.array_bytes += values.nbytes
        return self._arrays[key]

    def routine(self, name: str, kind: str) -> str:
        """Return the name of a helper routine for the C type `kind`, and mark it as used.

        Only the used ones are written, since compilers warn about unused static functions.
        """
        self._routines.add((name, kind))
        if name == "transposed":
            self._routines.add(("dot", kind))
        return f"{self.prefix}_{name}_{kind}"

    def text(self) -> str:
        routines = (
            Template(source.strip()).substitute(prefix=self.prefix, type=kind)
            for kind in ("float", "double")
            for name, source in _ROUTINES.items()
            if (name, kind) in self._routines
        )
        return "\n\n".join([*routines, *self._parts])


class _Body:
    """The statements of one function, whose values live in the arrays `floats` and `doubles`."""

    def __init__(self, source: CSource, graph: Graph) -> None:
        self._source = source
        self._graph = graph
        self._steps = graph.steps
        self._groups = schedule_steps(graph, 1)
        self._stored_transposed = transposed_matrices(graph)
        self._offsets, self._sizes = allocate_memory(
            graph, self._groups, lambda step: (_TYPES[step.dtype], step.width)
        )
        self.stack_bytes = 4 * self._sizes["float"] + 8 * self._sizes["double"]

    def lines(self) -> Iterator[str]:
        yield from (f"{kind} {kind}s[{size}];" for kind, size in self._sizes.items())
        for (i,) in self._groups:
            yield from self._statements(i)
        flag = ""
        for name, (i, shape) in self._graph.outputs.items():
            if shape:
                yield _loop(self._steps[i].width, f"{name}[j] = {self._element(i)}")
            else:
                flag = self._element(i)
        yield f"return {flag} != 0;"

    def _statements(self, i: int) -> Iterator[str]:
        step = self._steps[i]
        kind = _TYPES[step.dtype]
        result = self._element(i)
        operands = step.operands
        match step.op:
            case Op.INPUT:
                yield _loop(step.width, f"{result} = x[j]")
            case Op.PRODUCT | Op.TRIANGULAR | Op.DISTANCE:
                yield self._matrix_call(i)
                for bias in operands[2:]:
                    yield _loop(step.width, f"{result} += {self._element(bias)}")
            case Op.SUM_SQUARES:
                x = self._pointer(operands[0])
                count = self._steps[operands[0]].width
                yield f"{result} = {self._source.routine('dot', kind)}({x}, {x}, {count});"
            case Op.COLUMNS:
                columns = self._source.array(np.array(step.detail, np.int32))
                yield _loop(step.width, f"{result} = {self._element(operands[0], f'{columns}[j]')}")
            case Op.CONCAT:
                start = 0
                for part in operands:
                    width = self._steps[part].width
                    yield _loop(
                        width, f"{self._element(i, f'{start} + j')} = {self._element(part)}"
                    )
                    start += width
            case Op.WITHIN:
                x, low, high = map(self._element, operands)
                test = f"if (!({low} <= {x} && {x} <= {high})) {result} = 0"
                yield from (f"{result} = 1;", _loop(self._steps[operands[0]].width, test))
            case _:
                names = dict(zip("ab", map(self._element, operands), strict=False))
                formula = Template(_FORMULAS[step.op])
                value = formula.substitute(names, type=kind, f="f" if kind == "float" else "")
                yield _loop(step.width, f"{result} = {value}")

    def _matrix_call(self, i: int) -> str:
        """Return the call that computes step `i`, a matrix product or the distances to centres."""
        step = self._steps[i]
        x, m = step.operands[:2]
        matrix = self._steps[m].detail
        upper = step.op is Op.TRIANGULAR
        if step.op is Op.DISTANCE:
            name = "distance"
            flags = []
        else:
            stored_transposed = not upper and m in self._stored_transposed
            matrix = matrix.T if stored_transposed else matrix
            name = "transposed" if step.detail != stored_transposed else "times"
            flags = [int(upper)]
        stored = self._source.array(matrix[np.triu_indices(len(matrix))] if upper else matrix)
        arguments = [self._pointer(i), self._pointer(x), stored, *matrix.shape, *flags]
        return (
            f"{self._source.routine(name, _TYPES[step.dtype])}({', '.join(map(str, arguments))});"
        )

    def _pointer(self, i: int) -> str:
        return f"&{self._element(i, '0')}"

    def _element(self, i: int, column: str = "j") -> str:
        """Return the C expression for one column of step `i`. A value of width 1 is broadcast."""
        step = self._steps[i]
        column = "0" if step.width == 1 else column
        if step.op is Op.CONSTANT:
            return f"{self._source.array(step.detail)}[{column}]"
        index = f"{self._offsets[i]} + {column}".removesuffix(" + 0")
        return f"{_TYPES[step.dtype]}s[{index}]"


def _loop(count: int, statement: str) -> str:
    return f"for (int j = 0; j < {count}; j++) {statement};"


def _literals(values: NDArray[Any]) -> Iterator[str]:
    """Yield lines of C literals, with the shortest decimals that read back as `values`."""
    end = b"f," if values.dtype == np.float32 else b","
    for start in range(0, len(values), _NUMBERS_PER_CALL):
        part = values[start : start + _NUMBERS_PER_CALL]
        text = orjson.dumps(part, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].replace(b",", end) + end
        for value in part[~np.isfinite(part)]:  # orjson writes these as null.
            word = b"NAN" if np.isnan(value) else b"INFINITY" if value > 0 else b"-INFINITY"
            text = text.replace(b"null" + end, word + b",", 1)
        yield _LINE.sub(rb"    \g<0>\n", text).decode()
