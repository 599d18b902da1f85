"""An ONNX graph under construction, whose values know their own derivatives."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

OPSET = 17
_IR_VERSION = 8  # The oldest that has this opset, so that older runtimes load the file.
_FEWEST_VALUES_FED = 2**15  # Feeding an array costs a microsecond a call, and its product twenty.

Pullback: TypeAlias = Callable[[Any], Any]


class Graph:
    """Asking for the same node or constant twice gives it once."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[Any, ...], onnx.NodeProto] = {}
        self._names: dict[tuple[Any, ...], str] = {}
        self._constants: dict[str, NDArray[Any]] = {}
        self.derived: list[Symbol] = []

    def constant(self, value: Any, dtype: Any) -> str:
        array = np.asarray(value, dtype=dtype)
        key = (array.dtype, array.shape, hashlib.sha256(array.ravel().data).digest())
        name = self._names.setdefault(key, f"c{len(self._names)}")
        self._constants.setdefault(name, array)
        return name

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        key = (op, inputs, repr(attributes))
        if key not in self._nodes:
            output = f"v{len(self._nodes)}"
            self._nodes[key] = helper.make_node(op, inputs, [output], **attributes)
        return str(self._nodes[key].output[0])

    def finish(
        self,
        name: str,
        x: onnx.ValueInfoProto,
        outputs: Sequence[tuple[str, onnx.ValueInfoProto]],
        metadata: Mapping[str, str],
        feed: dict[str, Any] | None = None,
    ) -> onnx.ModelProto:
        """The model, with only the nodes and constants that its outputs need.

        With `feed`, large float64 constants go there, and are inputs of the model. A session then
        reads them where they are, instead of keeping a copy.
        """
        nodes = [helper.make_node("Identity", [value], [info.name]) for value, info in outputs]
        needed = {value for value, _ in outputs}
        for node in reversed(self._nodes.values()):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        inputs, constants = [x], []
        for key, array in self._constants.items():
            if key not in needed:
                continue
            if feed is not None and array.dtype == np.float64 and array.size >= _FEWEST_VALUES_FED:
                feed[key] = np.ascontiguousarray(array)
                inputs.append(helper.make_tensor_value_info(key, TensorProto.DOUBLE, array.shape))
            else:
                constants.append(numpy_helper.from_array(array, key))
        results = [info for _, info in outputs]
        graph = helper.make_graph(nodes[::-1], name, inputs, results, constants)
        model = helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=_IR_VERSION,
            producer_name="gp-distill",
        )
        helper.set_model_props(model, dict(metadata))
        # A pullback refers to its own value, and that cycle would keep every array alive.
        while self.derived:
            self.derived.pop().sources.clear()
        return model


@dataclass(eq=False)
class Symbol:
    """An N x `width` value in a graph. The other operand of its operators may be a constant."""

    graph: Graph
    name: str
    width: int
    dtype: Any = np.float64
    # Each operand, with the map from a derivative by this value to its share of the operand's.
    sources: list[tuple["Symbol", Pullback]] = field(default_factory=list)

    __array_ufunc__ = None  # NumPy then leaves `array * symbol` to `__rmul__`.

    def apply(self, op: str, *operands: Any, width: int = 0, **attributes: Any) -> "Symbol":
        """A new value of this one's type, by default as wide as the widest operand."""
        names = (
            a.name if isinstance(a, Symbol) else self.graph.constant(a, self.dtype)
            for a in operands
        )
        name = self.graph.node(op, *names, **attributes)
        return Symbol(self.graph, name, width or max(map(width_of, operands)), self.dtype)

    def derived(self, operand: Any, pullback: Pullback) -> "Symbol":
        """Record how this value depends on `operand`."""
        if isinstance(operand, Symbol):
            self.sources.append((operand, pullback))
            self.graph.derived.append(self)
        return self

    def elementwise(self, op: str, a: Any, b: Any, by_a: Pullback, by_b: Pullback) -> "Symbol":
        # ONNX Runtime folds a scalar factor into a matrix product as a float32. A 1 x 1 one stays.
        result = self.apply(op, *(v if isinstance(v, Symbol) else np.atleast_2d(v) for v in (a, b)))
        for operand, pullback in ((a, by_a), (b, by_b)):
            result.derived(
                operand, _summed(pullback) if width_of(operand) < result.width else pullback
            )
        return result

    def __add__(self, other: Any) -> "Symbol":
        if self._is_neutral(other, 0):
            return self
        return self.elementwise("Add", self, other, lambda g: g, lambda g: g)

    def __sub__(self, other: Any) -> "Symbol":
        if self._is_neutral(other, 0):
            return self
        return self.elementwise("Sub", self, other, lambda g: g, lambda g: -1.0 * g)

    def __rsub__(self, other: Any) -> "Symbol":
        return self.elementwise("Sub", other, self, lambda g: g, lambda g: -1.0 * g)

    def __mul__(self, other: Any) -> "Symbol":
        if self._is_neutral(other, 1):
            return self
        return self.elementwise("Mul", self, other, lambda g: g * other, lambda g: g * self)

    def __truediv__(self, other: Any) -> "Symbol":
        if self._is_neutral(other, 1):
            return self
        return self.elementwise(
            "Div", self, other, lambda g: g / other, lambda g: -1.0 * g * self / (other * other)
        )

    def __rtruediv__(self, other: Any) -> "Symbol":
        return self.elementwise(
            "Div", other, self, lambda g: g / self, lambda g: -1.0 * g * other / (self * self)
        )

    def __matmul__(self, matrix: Any) -> "Symbol":
        if np.isfortran(matrix):  # A transpose can share its matrix's constant.
            result = self.apply("Gemm", self, matrix.T, width=matrix.shape[1], transB=1)
        else:
            result = self.apply("MatMul", self, matrix, width=matrix.shape[1])
        return result.derived(self, lambda g: g @ matrix.T)

    __radd__ = __add__
    __rmul__ = __mul__

    def _is_neutral(self, other: Any, value: float) -> bool:
        constant = not isinstance(other, Symbol)
        return constant and width_of(other) <= self.width and bool(np.all(np.equal(other, value)))


def width_of(value: Any) -> int:
    return value.width if isinstance(value, Symbol) else int(np.atleast_1d(value).shape[-1])


def _summed(pullback: Pullback) -> Pullback:
    """The pullback to an operand of width 1 that was broadcast."""

    def summed(g: Any) -> Any:
        share = pullback(g)
        return share @ np.ones((width_of(share), 1))

    return summed


def gradient(value: Any, x: Symbol) -> Any:
    """Each point's derivative of `value` (N x 1) by `x`, in reverse mode; it may be a constant."""
    if not isinstance(value, Symbol):
        return np.zeros((1, x.width))
    derivatives: dict[Symbol, Any] = {value: np.ones((1, 1))}
    for symbol in _latest_first(value):
        for source, pullback in symbol.sources:
            share = pullback(derivatives[symbol])
            derivatives[source] = derivatives[source] + share if source in derivatives else share
    return derivatives.get(x, np.zeros((1, x.width)))


def _latest_first(value: Symbol) -> list[Symbol]:
    """`value` and all that it depends on, each before its own sources."""
    found, stack = {value: None}, [value]
    while stack:
        for source, _ in stack.pop().sources:
            if source not in found:
                found[source] = None
                stack.append(source)
    # Nodes are numbered as they are made, and the graph's input comes before them all.
    return sorted(found, key=lambda s: int(s.name[1:] or -1), reverse=True)
