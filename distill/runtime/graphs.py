"""What a model computes, as graphs for any back end. docs/onnx.md describes their outputs."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from distill import limits
from distill.backends.counting import operations
from distill.backends.derivatives import gradient
from distill.backends.graph import Graph
from distill.backends.ops import Tensor
from distill.backends.symbols import Symbol, constant
from distill.backends.tracer import Tracer
from distill.data.levels import Codes, as_indices
from distill.posterior.base import LastLayer, Posterior
from distill.posterior.box import Box
from distill.posterior.units import Units

GraphName: TypeAlias = Literal["predict", "gradient", "mean", "features"]
Precision: TypeAlias = Literal["float32", "float64"]

_MOST_IN_A_FILE = 2**27  # An ONNX file holds under 2 GB.
_UNIT_BITS = 24  # A power of 2 changes no rounding, and an ordinary unit becomes 1, which is free.

_Outputs: TypeAlias = dict[str, tuple[Symbol, tuple[int, ...] | None]]


class Question(NamedTuple):
    """What a graph is to compute.

    Attributes:
        inside: its answers hold only where `in_domain` is true.
        basis: the student whose mean and basis for draws it gives, in place of the moments.
    """

    variance: bool = True
    gradient: bool = False
    precision: Precision = "float32"
    inside: bool = False
    basis: int | None = None


def trace(
    xp: Tracer,
    posteriors: Sequence[Posterior[Any]],
    box: Box,
    name: GraphName,
    *,
    inside: bool = False,
    codes: Codes | None = None,
    units: Units | None = None,
) -> Graph:
    """A graph that stands alone, observations included. Without `units`, it is in the GP's."""
    x = as_indices(xp, xp.x, codes or {}, len(box.inputs))
    x = units.seen(xp, x) if units else x
    if name == "features":
        each = [one for posterior in posteriors for one in posterior.each]
        return Graph.of(xp.x, _features(xp, x, each, box))
    logs = bool(units and any(units.logs))  # A log-normal's mean needs the variance.
    question = Question(name != "mean" or logs, gradient=name == "gradient", inside=inside)
    values = answers(xp, x, posteriors, question)
    outputs = outputs_of(xp, x, values, posteriors, box, question, units)
    return Graph.of(xp.x, {k: v for k, v in outputs.items() if (name, k) != ("mean", "variance")})


def answers(
    xp: Tracer, x: Symbol, posteriors: Sequence[Posterior[Any]], question: Question
) -> dict[str, list[Tensor]]:
    """Each student's part of each output."""
    if question.basis is not None:
        posterior = posteriors[question.basis]
        at = posterior.at(xp, x)
        return {"mean": [at.mean], "basis": [posterior.basis(xp, at)]}
    if not question.variance:
        return {"mean": [one.mean_alone(xp, x, inside=question.inside) for one in posteriors]}
    moments = [posterior.at(xp, x, inside=question.inside) for posterior in posteriors]
    return {"mean": [at.mean for at in moments], "variance": [at.variance for at in moments]}


def outputs_of(
    xp: Tracer,
    x: Symbol,
    values: dict[str, list[Tensor]],
    posteriors: Sequence[Posterior[Any]],
    box: Box,
    question: Question,
    units: Units | None,
) -> _Outputs:
    """The `answers`, then `in_domain`, then any gradients."""
    moments, slopes = [_joined(xp, parts) for parts in values.values()], []
    for power, parts in enumerate(values.values() if question.gradient else (), 1):
        sizes = (_rounded(posterior.unit) ** power for posterior in posteriors)
        pairs = zip(parts, sizes, strict=True)
        slopes.append(_joined(xp, [gradient(xp, part / size) * size for part, size in pairs]))
    if units and any(units.logs) and "variance" in values:
        slopes = slopes and list(units.gradients(xp, *moments, *slopes))
        moments = list(units.moments(xp, *moments))
    outputs: _Outputs = {key: (one, (one.width,)) for key, one in zip(values, moments, strict=True)}
    outputs["in_domain"] = (_in_domain(xp, x, box), ())
    for key, slope in zip(values, slopes, strict=False):
        outputs[f"{key}_gradient"] = (slope, (moments[0].width, x.width))
    return outputs


def _rounded(unit: float) -> float:
    """Derivatives pass through float32 in this unit, or those of 1e20 or 1e-20 would be lost."""
    return 2.0 ** (_UNIT_BITS * round(math.log2(unit) / _UNIT_BITS))


def operations_of(posterior: Posterior[Any], box: Box) -> int:
    """For the mean and the variance at one point inside the bounds."""
    xp = Tracer(len(box.inputs), np.float32)
    at = posterior.at(xp, xp.x, inside=True)
    return operations([at.mean, at.variance])


def _in_domain(xp: Tracer, x: Symbol, box: Box) -> Symbol:
    """Where `Box.offset` is 0: within the bounds' tolerance, and with whole indices."""
    ends = np.stack([box.low - box.tolerance, box.high + box.tolerance])
    if levels := box.inputs.categorical:
        indices = xp.columns(x, levels)
        x, ends = (
            xp.concat([x, xp.round(indices) - indices]),
            np.pad(ends, ((0, 0), (0, len(levels)))),
        )
    return xp.within(x, *ends)


def _features(xp: Tracer, x: Symbol, posteriors: Sequence[Posterior[Any]], box: Box) -> _Outputs:
    """Stack the outputs' features and last layers, padded with zeros to one size."""
    rows_of_features, layers = zip(*(_anywhere(xp, x, one, box) for one in posteriors), strict=True)
    width, rank = np.max([layer.factor.shape for layer in layers], axis=0).tolist()
    limits.require(len(layers) * width * rank, _MOST_IN_A_FILE, "numbers in the last layers")
    means, factors = np.zeros((len(layers), width)), np.zeros((len(layers), width, rank))
    features = []
    for i, (own, layer) in enumerate(zip(rows_of_features, layers, strict=True)):
        rows, columns = layer.factor.shape
        means[i, :rows], factors[i, :rows, :columns] = layer.mean, layer.factor
        features += [own, *[np.zeros((1, width - rows))] * (rows < width)]
    return {
        "features": (_joined(xp, features), (len(layers), width)),
        "last_layer_mean": (constant(means, xp.x.dtype), None),
        "last_layer_factor": (constant(factors, xp.x.dtype), None),
    }


def _anywhere(
    xp: Tracer, x: Symbol, posterior: Posterior[Any], box: Box
) -> tuple[Tensor, LastLayer]:
    """Return features and a last layer that give the posterior's moments outside the bounds too.

    A network's own features hold only inside. Outside they are 0, and two more carry the mean and
    the std.
    """
    features, layer = posterior.features(xp, x), posterior.last_layer()
    if not posterior.hands_over:
        return features, layer
    at, inside = posterior.at(xp, x), xp.equal(box.excess(xp, x), 0.0)
    beyond = (1 - inside) * xp.concat([at.mean, xp.sqrt(at.variance)])
    layer = layer.with_feature(mean=1, std=0).with_feature(mean=0, std=1)
    return xp.concat([inside * features, beyond]), layer


def _joined(xp: Tracer, values: Sequence[Tensor]) -> Symbol:
    return xp.symbol(xp.concat(values))
