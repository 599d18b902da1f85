"""Writes a graph as an ONNX model, in the forms that ONNX Runtime runs quickest.

A runtime's optimiser rewrites some patterns using float32 numbers, even in a float64 graph. This
module emits none of those patterns: see `_product` and `_arithmetic`.
"""

import math
from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from distill.backends.graph import Graph, Output, Step
from distill.backends.symbols import Op, is_run

_OPSET = 17
_IR_VERSION = 8  # This is the version that belongs to the opset. Some runtimes refuse a later one.
# Only a matrix of this size is fed as an input. Feeding costs a microsecond for each call, which is
# small beside the twenty that a product with such a matrix takes.
_MIN_VALUES_FED = 2**15
# A triangular matrix is multiplied in strips of this many columns. Narrower strips skip more zeros,
# but take more calls.
_STRIP_COLUMNS = 128
_LARGEST_EXPONENT = 700.0  # The exponential of this is still finite in float64.
_FLOAT32 = np.finfo(np.float32)

_ONNX_OPERATORS = {
    Op.ADD: "Add",
    Op.SUBTRACT: "Sub",
    Op.MULTIPLY: "Mul",
    Op.DIVIDE: "Div",
    Op.MAXIMUM: "Max",
    Op.MINIMUM: "Min",
    Op.ROUND: "Round",
    Op.EXP: "Exp",
    Op.LOG: "Log",
    Op.SQRT: "Sqrt",
    Op.SIN: "Sin",
    Op.TANH: "Tanh",
    Op.RECIPROCAL: "Reciprocal",
}


def to_onnx(
    graph: Graph,
    name: str,
    metadata: Mapping[str, str] | None = None,
    feed: dict[str, Any] | None = None,
    condition: str | None = None,
) -> bytes:
    """Serialise `graph` as one ONNX file. Its parameters are inputs, named by `parameter_name`.

    Args:
        feed: receives the large matrices, which become inputs too, so that a session reads them
            where they are instead of keeping a copy. Without it, the file is self-contained.
        condition: names a boolean output that the file does not give. At a point where it is
            false, the other outputs are NaN or false.
    """
    emitter = _Emitter(graph, for_any_runtime=feed is None)
    x = graph.steps[0]
    inputs = [helper.make_tensor_value_info("x", _type(x.dtype), ["N", x.width])]
    inputs += [
        helper.make_tensor_value_info(parameter_name(step), _type(step.dtype), step.shape)
        for step in graph.steps
        if step.op is Op.PARAMETER
    ]
    given = {name: output for name, output in graph.outputs.items() if name != condition}
    valid = graph.outputs[condition] if condition else None
    outputs = [emitter.output(name, output, valid) for name, output in given.items()]
    used = {name for node in emitter.nodes.values() for name in node.input}
    constants = []
    for key, array in emitter.constants.items():
        if key not in used:
            continue
        if feed is not None and array.dtype == np.float64 and array.size >= _MIN_VALUES_FED:
            feed[key] = np.ascontiguousarray(array)
            inputs.append(helper.make_tensor_value_info(key, TensorProto.DOUBLE, array.shape))
        else:
            constants.append(numpy_helper.from_array(array, key))
    model = helper.make_model(
        helper.make_graph(list(emitter.nodes.values()), name, inputs, outputs, constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="gp-distill",
    )
    helper.set_model_props(model, dict(metadata or {}))
    return bytes(model.SerializeToString())


def parameter_name(step: Step) -> str:
    return f"p{step.detail[0]}"


class _Emitter:
    """Translates a graph's steps to ONNX nodes. Its methods take and return the names of values.

    `for_any_runtime` adds workarounds for runtimes other than ONNX Runtime.
    """

    def __init__(self, graph: Graph, *, for_any_runtime: bool) -> None:
        self._for_any_runtime = for_any_runtime
        self.nodes: dict[tuple[Any, ...], NodeProto] = {}
        self.constants: dict[str, NDArray[Any]] = {}
        self._literals: dict[str, str] = {}
        self._dtype = graph.steps[0].dtype
        self._steps = graph.steps
        self._names: list[str] = []
        for step in graph.steps:
            self._names.append(self._step(step, *(self._names[i] for i in step.operands)))

    def output(self, name: str, output: Output, valid: Output | None) -> Any:
        """Add one output's nodes, masked where `valid` is false, and return its declaration."""
        step, value = self._steps[output.step], self._names[output.step]
        shape: Any = step.detail.shape if output.shape is None else ("N", *output.shape)
        if valid is not None and output.shape == ():
            value = self._node("And", value, self._names[valid.step])
        elif valid is not None and output.shape:
            column = self._node("Unsqueeze", self._names[valid.step], self._literal([1]))
            value = self._node("Where", column, value, self._literal([[math.nan]]))
        if output.shape is not None and len(output.shape) > 1:
            value = self._node("Reshape", value, self._literal([0, *output.shape]))
        self.nodes[name,] = helper.make_node("Identity", [value], [name])
        return helper.make_tensor_value_info(name, _type(step.dtype), shape)

    def _step(self, step: Step, x: str = "x", *rest: str) -> str:
        node = self._node
        is_float32 = step.dtype == np.float32
        match step.op:
            case Op.INPUT:
                return x
            case Op.CONSTANT:
                return self._constant(f"c{len(self._names)}", step.detail)
            case Op.PARAMETER:
                return parameter_name(step)
            case Op.REPEAT:
                return node("Expand", x, node("Shape", self._slice("x", 0, 1)))
            case Op.CAST:
                return node("Cast", x, to=_type(step.dtype))
            case Op.EQUAL:
                return node("Cast", node("Equal", x, *rest), to=_type(step.dtype))
            case Op.ADD | Op.SUBTRACT | Op.MULTIPLY | Op.DIVIDE if not is_float32:
                return self._arithmetic(step.op, x, rest[0])
            case Op.SIGMOID:
                return self._sigmoid(x, is_float32)
            case Op.SILU:
                return node("Mul", x, self._sigmoid(x, is_float32))
            case Op.SOFTPLUS if is_float32:
                return node("Softplus", x)
            case Op.SOFTPLUS:  # ONNX Runtime has no Softplus in float64.
                tail = node("Add", node("Exp", node("Neg", node("Abs", x))), self._literal([[1.0]]))
                return node("Add", node("Max", x, self._literal([[0.0]])), node("Log", tail))
            case Op.INVERSE_SQUARE:
                return node("Mul", node("Reciprocal", x), node("Reciprocal", x))
            case Op.PRODUCT if step.detail:
                return self._times_transpose(x, rest[0], is_float32)
            case Op.PRODUCT if len(rest) > 1:
                return node("Gemm", x, *rest)
            case Op.PRODUCT:
                return self._product(x, rest[0], is_float32)
            case Op.TRIANGULAR if rest[0] not in self.constants:
                return node("Gemm", x, *rest, transB=int(step.detail))
            case Op.TRIANGULAR:
                return self._triangular(x, rest[0], step.detail, is_float32)
            case Op.SUM_SQUARES:
                return node("ReduceSumSquare", x, axes=[1])
            case Op.DISTANCE:
                return self._distance(x, rest[0], self._steps[step.operands[0]].width)
            case Op.COLUMNS if is_run(step.detail):
                return self._slice(x, step.detail[0], step.detail[-1] + 1)
            case Op.COLUMNS:
                return node("Gather", x, self._literal(list(step.detail)), axis=1)
            case Op.CONCAT:
                return node("Concat", x, *rest, axis=1)
            # This works on the transpose, d x N, since broadcasting over short rows is five times
            # as slow.
            case Op.WITHIN:
                x, low, high = (node("Transpose", name) for name in (x, *rest))
                offset = node("Sub", x, node("Min", node("Max", x, low), high))
                return node(
                    "Equal", node("ReduceL1", offset, axes=[0], keepdims=0), self._literal(0.0)
                )
        return node(_ONNX_OPERATORS[step.op], x, *rest)

    def _sigmoid(self, x: str, is_float32: bool) -> str:
        if is_float32:
            return self._node("Sigmoid", x)
        # ONNX Runtime fuses `x * Sigmoid(x)` into an operator that some releases lack in float64.
        exponent = self._node("Min", self._node("Neg", x), self._literal([[_LARGEST_EXPONENT]]))
        one = self._literal([[1.0]])
        return self._node("Div", one, self._node("Add", self._node("Exp", exponent), one))

    def _product(self, x: str, matrix: str, is_float32: bool) -> str:
        """Multiply by a matrix, with `Gemm` in float64.

        ONNX Runtime folds a scalar factor beside a `MatMul` into a float32 attribute.
        """
        return self._node("MatMul" if is_float32 else "Gemm", x, matrix)

    def _arithmetic(self, op: Op, a: str, b: str) -> str:
        """Add, subtract, multiply or divide in float64.

        ONNX Runtime drops a scalar term or factor that would be 0 or 1 in float32, such as the
        factor 1 + 1e-8. Such a step is written with a scalar that it keeps.
        """
        if op in (Op.ADD, Op.MULTIPLY) and a in self.constants:
            a, b = b, a
        node = self._node
        scalar = self.constants.get(b)
        additive = op in (Op.ADD, Op.SUBTRACT)
        neutral = 0.0 if additive else 1.0
        value = scalar.item() if scalar is not None and scalar.size == 1 else math.nan
        if not abs(value - neutral) <= (_FLOAT32.tiny if additive else _FLOAT32.eps).item():
            return node(_ONNX_OPERATORS[op], a, b)
        if additive:
            return node("Sub", self._literal([[value if op is Op.ADD else -value]]), node("Neg", a))
        excess = value - 1 if op is Op.MULTIPLY else (1 - value) / value
        return node("Add", a, node("Mul", a, self._literal([[excess]])))

    def _times_transpose(self, x: str, name: str, is_float32: bool) -> str:
        matrix = self.constants.get(name)
        if self._for_any_runtime and matrix is not None and len(matrix) == len(matrix.T):
            # OpenVINO confuses a square matrix with its transpose if a graph uses it both ways, so
            # the transpose is stored separately.
            return self._product(x, self._constant(f"{name}_transposed", matrix.T), is_float32)
        return self._node("Gemm", x, name, transB=1)

    def _distance(self, x: str, centres: str, width: int) -> str:
        def square(i: int) -> str:
            if centres in self.constants:
                row = self._constant(f"{centres}_row{i}", self.constants[centres][[i]])
            else:
                row = self._node("Gather", centres, self._literal([i]), axis=0)
            difference = self._node("Sub", self._slice(x, i, i + 1, width), row)
            return self._node("Mul", difference, difference)

        return reduce(partial(self._node, "Add"), map(square, range(width)))

    def _triangular(self, x: str, name: str, transposed: bool, is_float32: bool) -> str:
        """Multiply by an upper-triangular constant in strips that skip its zeros.

        A product with its transpose uses the same stored strips.
        """
        node = self._node
        upper = self.constants[name]
        m = len(upper)
        spans = [(start, min(start + _STRIP_COLUMNS, m)) for start in range(0, m, _STRIP_COLUMNS)]
        strips = {(a, b): self._constant(f"{name}_{a}", upper[:b, a:b].T) for a, b in spans}
        if not transposed:
            parts = [
                self._times_transpose(self._slice(x, 0, b, m), strips[a, b], is_float32)
                for a, b in spans
            ]
            return node("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
        total, *parts = (
            self._product(self._slice(x, *span, m), strips[span], is_float32) for span in spans
        )
        for (a, b), part in zip(spans[1:], parts, strict=True):
            earlier = node("Add", total, self._slice(part, 0, a))
            total = node("Concat", earlier, self._slice(part, a, b), axis=1)
        return total

    def _slice(self, x: str, start: int, stop: int, width: int | None = None) -> str:
        if (start, stop) == (0, width):
            return x
        return self._node("Slice", x, *(self._literal([i]) for i in (start, stop, 1)))

    def _node(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Add a node unless an equal one exists, and return the name of its result."""
        key = (op, inputs, repr(attributes))
        if key not in self.nodes:
            self.nodes[key] = helper.make_node(op, inputs, [f"v{len(self.nodes)}"], **attributes)
        return str(self.nodes[key].output[0])

    def _constant(self, name: str, array: NDArray[Any]) -> str:
        self.constants[name] = array
        return name

    def _literal(self, value: Any) -> str:
        """Add a small constant, as int64 or in the input's float type, and return its name."""
        name = self._literals.setdefault(repr(value), f"s{len(self._literals)}")
        array = np.array(value)
        return self._constant(name, array.astype(self._dtype) if array.dtype.kind == "f" else array)


def _type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
