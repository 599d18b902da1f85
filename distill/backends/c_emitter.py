"""Graphs as functions in C99 that is also C++. They keep their values on the stack."""

import re
from collections.abc import Iterator
from string import Template
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from distill.backends.graph import Graph, digest
from distill.backends.schedule import in_groups, places, turned_matrices
from distill.backends.symbols import Op

_TYPES = {np.float32: "float", np.float64: "double", np.bool_: "double", np.int32: "int"}
_AT_A_TIME = 2**12  # Numbers written in one call, which holds the interpreter lock.
_LINE = re.compile(rb"(?:[^,]+,){1,4}")

# `$f` ends the name of a function of floats. A NaN in `$a` reaches the result.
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
/* In eight sums, which rounds less than one does, and lets the compiler use vectors. */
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
/* y = x m. Of an upper triangle, each row is stored from the diagonal on. */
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
/* y = x m', for the same layout. */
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
    """Static functions that share their arrays. Every name starts with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.array_bytes = 0
        self._arrays: dict[tuple[Any, ...], str] = {}
        self._routines: set[tuple[str, str]] = set()
        self._parts: list[str] = []

    def function(self, name: str, graph: Graph) -> int:
        """Add `int prefix_name(x, outputs...)`, which returns the graph's flag. Give its stack."""
        body = _Body(self, graph)
        outputs = (f"double *{key}" for key, output in graph.outputs.items() if output.shape)
        head = f"static int {self.prefix}_{name}({', '.join(['const double *x', *outputs])}) {{"
        self._parts.append("\n    ".join([head, *body.lines()]) + "\n}")
        return body.stack_bytes

    def array(self, values: NDArray[Any]) -> str:
        """The name of a constant array that holds `values`."""
        values = values.ravel()
        if (key := (digest(values), values.dtype)) not in self._arrays:
            name = self._arrays[key] = f"{self.prefix}_array{len(self._arrays)}"
            head = f"static const {_TYPES[values.dtype.type]} {name}[{len(values)}] = {{\n"
            self._parts.append("".join([head, *_literals(values), "};"]))
            self.array_bytes += values.nbytes
        return self._arrays[key]

    def routine(self, name: str, kind: str) -> str:
        """Only those that are used are written, since compilers warn of the others."""
        self._routines |= {(name, kind), *[("dot", kind)] * (name == "transposed")}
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
    def __init__(self, source: CSource, graph: Graph) -> None:
        self._source, self._graph, self._steps = source, graph, graph.steps
        self._groups, self._turned = in_groups(graph, 1), turned_matrices(graph)
        self._offsets, self._sizes = places(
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
                yield _loop(self._steps[i].width, f"{name}[j] = {self._item(i)}")
            else:
                flag = self._item(i)
        yield f"return {flag} != 0;"

    def _statements(self, i: int) -> Iterator[str]:
        step = self._steps[i]
        kind, result, operands = _TYPES[step.dtype], self._item(i), step.operands
        match step.op:
            case Op.INPUT:
                yield _loop(step.width, f"{result} = x[j]")
            case Op.PRODUCT | Op.TRIANGULAR | Op.DISTANCE:
                yield self._with_matrix(i)
                for bias in operands[2:]:
                    yield _loop(step.width, f"{result} += {self._item(bias)}")
            case Op.SUM_SQUARES:
                x, count = self._start(operands[0]), self._steps[operands[0]].width
                yield f"{result} = {self._source.routine('dot', kind)}({x}, {x}, {count});"
            case Op.COLUMNS:
                columns = self._source.array(np.array(step.detail, np.int32))
                yield _loop(step.width, f"{result} = {self._item(operands[0], f'{columns}[j]')}")
            case Op.CONCAT:
                start = 0
                for part in operands:
                    width = self._steps[part].width
                    yield _loop(width, f"{self._item(i, f'{start} + j')} = {self._item(part)}")
                    start += width
            case Op.WITHIN:
                x, low, high = map(self._item, operands)
                test = f"if (!({low} <= {x} && {x} <= {high})) {result} = 0"
                yield from (f"{result} = 1;", _loop(self._steps[operands[0]].width, test))
            case _:
                names = dict(zip("ab", map(self._item, operands), strict=False))
                formula = Template(_FORMULAS[step.op])
                value = formula.substitute(names, type=kind, f="f" * (kind == "float"))
                yield _loop(step.width, f"{result} = {value}")

    def _with_matrix(self, i: int) -> str:
        step = self._steps[i]
        x, m = step.operands[:2]
        matrix, upper = self._steps[m].detail, step.op is Op.TRIANGULAR
        name, flags = "distance", []
        if step.op is not Op.DISTANCE:
            turned = not upper and m in self._turned
            matrix = matrix.T if turned else matrix
            name, flags = "transposed" if step.detail != turned else "times", [int(upper)]
        stored = self._source.array(matrix[np.triu_indices(len(matrix))] if upper else matrix)
        arguments = [self._start(i), self._start(x), stored, *matrix.shape, *flags]
        return (
            f"{self._source.routine(name, _TYPES[step.dtype])}({', '.join(map(str, arguments))});"
        )

    def _start(self, i: int) -> str:
        return f"&{self._item(i, '0')}"

    def _item(self, i: int, column: str = "j") -> str:
        """A value of one column stands for all."""
        step = self._steps[i]
        column = "0" if step.width == 1 else column
        if step.op is Op.CONSTANT:
            return f"{self._source.array(step.detail)}[{column}]"
        index = f"{self._offsets[i]} + {column}".removesuffix(" + 0")
        return f"{_TYPES[step.dtype]}s[{index}]"


def _loop(count: int, statement: str) -> str:
    return f"for (int j = 0; j < {count}; j++) {statement};"


def _literals(values: NDArray[Any]) -> Iterator[str]:
    """The shortest decimals that read back as `values`."""
    end = b"f," if values.dtype == np.float32 else b","
    for start in range(0, len(values), _AT_A_TIME):
        part = values[start : start + _AT_A_TIME]
        text = orjson.dumps(part, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].replace(b",", end) + end
        for value in part[~np.isfinite(part)]:  # JSON has no word for these.
            word = b"NAN" if np.isnan(value) else b"INFINITY" if value > 0 else b"-INFINITY"
            text = text.replace(b"null" + end, word + b",", 1)
        yield _LINE.sub(rb"    \g<0>\n", text).decode()
