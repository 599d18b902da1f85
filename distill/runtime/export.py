"""The ONNX graphs of a model. See docs/onnx.md."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from distill.backends.graph import gradient
from distill.backends.ops import Tensor
from distill.backends.tracer import Tracer
from distill.data.levels import Codes, Levels, as_indices, codes_for, index_warnings
from distill.posterior.base import Posterior
from distill.posterior.box import Box

GraphName: TypeAlias = Literal["predict", "gradient", "features"]
Precision: TypeAlias = Literal["float32", "float64"]

_Output: TypeAlias = tuple[str, ValueInfoProto]


def file(
    posteriors: Sequence[Posterior[Any]],
    box: Box,
    name: GraphName,
    precision: Precision,
    levels: Levels,
    interface: Mapping[str, Any],
) -> bytes:
    """A graph for users, with the model's `interface` in its metadata."""
    codes = codes_for(box.inputs, levels)
    facts = {
        # A reader that knows only version 1 gives indices, and must not take such a graph for one.
        "format_version": 2 if codes else 1,
        **interface,
        "levels": levels,
        "warnings": index_warnings(box.inputs) if levels == "index" else [],
    }
    metadata = {key: json.dumps(value) for key, value in facts.items()}
    return build(posteriors, box, name, precision, codes=codes, metadata=metadata)


def build(
    posteriors: Sequence[Posterior[Any]],
    box: Box,
    name: GraphName,
    precision: Precision,
    *,
    inside: bool = False,
    codes: Codes | None = None,
    metadata: Mapping[str, str] | None = None,
    feed: dict[str, Any] | None = None,
) -> bytes:
    """One file, which is self-contained unless `feed` is there to take its large matrices.

    With `inside`, its answers hold only where `in_domain` is true.
    """
    d = len(box.inputs)
    xp = Tracer(d, np.dtype(precision).type)
    x = as_indices(xp, xp.x, codes or {}, d)
    if name == "features":
        outputs = _features(xp, x, posteriors)
    else:
        outputs = _prediction(
            xp, x, posteriors, box, with_gradient=name == "gradient", inside=inside
        )
    model = xp.graph.finish(name, _info("x", "N", d), outputs, metadata or {}, feed)
    return bytes(model.SerializeToString())


def _prediction(
    xp: Tracer,
    x: Tensor,
    posteriors: Sequence[Posterior[Any]],
    box: Box,
    *,
    with_gradient: bool,
    inside: bool,
) -> list[_Output]:
    p = len(posteriors)
    answers = [posterior.at(xp, x, inside=inside) for posterior in posteriors]
    moments = {"mean": [at.mean for at in answers], "variance": [at.variance for at in answers]}
    outputs = [(_join(xp, values), _info(name, "N", p)) for name, values in moments.items()]
    outputs.append((_in_domain(xp, x, box), _info("in_domain", "N", dtype=TensorProto.BOOL)))
    if with_gradient:
        for name, values in moments.items():
            stacked = _stack(xp, [gradient(value, xp.x) for value in values], xp.x.width)
            outputs.append((stacked, _info(f"{name}_gradient", "N", p, xp.x.width)))
    return outputs


def _in_domain(xp: Tracer, x: Tensor, box: Box) -> str:
    """Computed on d x N, because ONNX Runtime broadcasts over short rows five times as slowly."""
    offset = box.offset(xp, x.apply("Transpose", x), transposed=True)
    distance = xp.graph.node("ReduceL1", offset.name, axes=[0], keepdims=0)
    return xp.graph.node("Equal", distance, xp.graph.constant(0, np.float64))


def _features(xp: Tracer, x: Tensor, posteriors: Sequence[Posterior[Any]]) -> list[_Output]:
    """Outputs with fewer features or a lower rank than others are padded with zeros."""
    layers = [posterior.last_layer() for posterior in posteriors]
    width, rank = np.max([layer.factor.shape for layer in layers], axis=0).tolist()
    means, factors = np.zeros((len(layers), width)), np.zeros((len(layers), width, rank))
    features = []
    for i, (posterior, layer) in enumerate(zip(posteriors, layers, strict=True)):
        rows, columns = layer.factor.shape
        means[i, :rows], factors[i, :rows, :columns] = layer.mean, layer.factor
        own = xp.symbol(posterior.features(xp, x))
        features.append(xp.concat([own, np.zeros((1, width - rows))]) if rows < width else own)
    return [
        (_stack(xp, features, width), _info("features", "N", len(layers), width)),
        (xp.graph.constant(means, np.float64), _info("last_layer_mean", *means.shape)),
        (xp.graph.constant(factors, np.float64), _info("last_layer_factor", *factors.shape)),
    ]


def _join(xp: Tracer, values: Sequence[Tensor]) -> str:
    names = [xp.symbol(value).name for value in values]
    return names[0] if len(names) == 1 else xp.graph.node("Concat", *names, axis=1)


def _stack(xp: Tracer, values: Sequence[Tensor], width: int) -> str:
    """p values of N x `width` as N x p x `width`."""
    shape = xp.graph.constant([0, len(values), width], np.int64)
    return xp.graph.node("Reshape", _join(xp, values), shape)


def _info(name: str, *shape: int | str, dtype: int = TensorProto.DOUBLE) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, dtype, shape)
