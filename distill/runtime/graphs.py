"""Traces what a model computes into graphs, for any back end. docs/onnx.md lists their outputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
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
from distill.domain.domain import Domain
from distill.likelihoods.base import MomentDerivatives
from distill.likelihoods.outputs import Likelihoods
from distill.posterior.base import LastLayer, Posterior

GraphName: TypeAlias = Literal["predict", "gradient", "mean", "features"]
Precision: TypeAlias = Literal["float32", "float64"]

# Under a link, a served graph ends with these outputs, from which quantiles and densities follow.
_LATENT = ("latent_mean", "latent_variance", "latent_noise")

_MOST_IN_A_FILE = 2**27  # An ONNX file holds under 2 GB.
# Scales are rounded to a power of 2^24. That changes no rounding, and an ordinary scale becomes 1,
# which costs no operation.
_SCALE_BITS = 24

# This maps an output's name to its value and its shape for one point, or None if it is a constant.
_Outputs: TypeAlias = dict[str, tuple[Symbol, tuple[int, ...] | None]]


class Query(NamedTuple):
    """What a graph is to compute.

    Attributes:
        inside: whether the graph may skip fallbacks, and so hold only where `in_domain` is true.
        basis: the output group whose mean and draw basis it gives, in place of the moments.
    """

    variance: bool = True
    gradient: bool = False
    precision: Precision = "float32"
    inside: bool = False
    basis: int | None = None


@dataclass(frozen=True)
class Interface:
    """The points that a graph takes, and the values that it gives.

    A user's graphs have the model's domain and likelihoods. Training and suggestions stay with the
    latent function, so they pass the transformed domain and no likelihoods.
    """

    domain: Domain
    likelihoods: Likelihoods | None = None

    @property
    def links(self) -> Likelihoods | None:
        """The likelihoods, if they change the latent moments."""
        return None if not self.likelihoods or self.likelihoods.is_identity else self.likelihoods

    @property
    def noise_varies(self) -> bool:
        return bool(self.likelihoods and self.likelihoods.noise_varies)


def trace(
    xp: Tracer,
    posteriors: Sequence[Posterior[Any]],
    interface: Interface,
    name: GraphName | Literal["noise"],
    *,
    inside: bool = False,
    codes: Codes | None = None,
    noise: bool = True,
) -> Graph:
    """Trace a self-contained graph, which holds any observations as constants.

    With `noise`, and if it varies, a graph that gives the variance ends with `noise_variance`.
    """
    domain = interface.domain
    x = domain.transform(xp, as_indices(xp, xp.x, codes or {}, len(domain.inputs)))
    if name == "features":
        each = [one for posterior in posteriors for one in posterior.outputs]
        return Graph.of(xp.x, _features(xp, x, each, domain.transformed))
    # Under a link, the output's mean depends on the latent variance.
    variance = name != "mean" or interface.links is not None
    query = Query(variance=variance, gradient=name == "gradient", inside=inside)
    outputs = outputs_of(
        xp, x, latent_values(xp, x, posteriors, query), posteriors, interface, query
    )
    dropped = set(_LATENT)
    if name == "mean":
        dropped.add("variance")
    if name == "noise":
        dropped |= {"mean", "variance"}
        if interface.likelihoods and "noise_variance" not in outputs:
            same = xp.symbol(interface.likelihoods.noise_at(xp, x))
            outputs["noise_variance"] = same, (same.width,)
    elif name == "mean" or not (noise and interface.noise_varies):
        dropped.add("noise_variance")
    return Graph.of(xp.x, {key: one for key, one in outputs.items() if key not in dropped})


def latent_values(
    xp: Tracer, x: Symbol, posteriors: Sequence[Posterior[Any]], query: Query
) -> dict[str, list[Tensor]]:
    """Trace the posteriors. Each name in the result has a value for each output group."""
    if query.basis is not None:
        posterior = posteriors[query.basis]
        at = posterior.marginals(xp, x)
        return {"mean": [at.mean], "basis": [posterior.draw_basis(xp, at)]}
    if not query.variance:
        return {"mean": [one.mean_only(xp, x, inside=query.inside) for one in posteriors]}
    moments = [posterior.marginals(xp, x, inside=query.inside) for posterior in posteriors]
    return {"mean": [at.mean for at in moments], "variance": [at.variance for at in moments]}


def outputs_of(
    xp: Tracer,
    x: Symbol,
    values: dict[str, list[Tensor]],
    posteriors: Sequence[Posterior[Any]],
    interface: Interface,
    query: Query,
) -> _Outputs:
    """Turn `latent_values` into a graph's outputs: those values, `in_domain`, and any gradients.

    `noise_variance` follows unless it is a constant, and then under a link the `_LATENT` moments.
    """
    moments = latent = [_joined(xp, parts) for parts in values.values()]
    gradients = []
    if query.gradient:
        for power, parts in enumerate(values.values(), 1):
            scales = (_rounded(posterior.output_scale) ** power for posterior in posteriors)
            pairs = zip(parts, scales, strict=True)
            gradients.append(_joined(xp, [gradient(xp, part / s) * s for part, s in pairs]))
    if interface.links and "variance" in values:
        if gradients:
            gradients = _chain_rule(xp, interface.links, moments, gradients, x.width)
        moments = interface.links.moments(xp, *latent)
    outputs: _Outputs = {key: (one, (one.width,)) for key, one in zip(values, moments, strict=True)}
    constraints, allowed = interface.domain.transformed.constraint_values(xp, x)
    outputs["in_domain"] = (xp.within(constraints, allowed[0], allowed[1]), ())
    for key, value in zip(values, gradients, strict=False):
        outputs[f"{key}_gradient"] = (value, (moments[0].width, x.width))
    if interface.likelihoods and (interface.links or interface.noise_varies):
        noise = xp.symbol(interface.likelihoods.noise_at(xp, x))
        last = {"noise_variance": noise}
        if interface.links:
            last["noise_variance"] = interface.links.added_variance(xp, latent[0], latent[1], noise)
            last |= zip(_LATENT, [*latent, noise], strict=True)
        outputs |= {key: (one, (one.width,)) for key, one in last.items()}
    return outputs


def operations_of(posterior: Posterior[Any], domain: Domain) -> int:
    """Count the operations for the mean and the variance at one point inside the bounds."""
    xp = Tracer(len(domain.inputs), np.float32)
    at = posterior.marginals(xp, xp.x, inside=True)
    return operations([at.mean, at.variance])


def _chain_rule(
    xp: Tracer, likelihoods: Likelihoods, moments: list[Symbol], gradients: list[Symbol], d: int
) -> list[Symbol]:
    """Turn the gradients of the latent moments, N x (p d), into those of the outputs' moments.

    Differentiating through the link instead would carry the size of y through a float32 network.
    """
    output_of_column = np.arange(len(likelihoods)).repeat(d).tolist()
    partials = likelihoods.moment_derivatives(xp, *moments)
    by = MomentDerivatives(*(xp.columns(partial, output_of_column) for partial in partials))
    of_mean, of_variance = gradients
    return [
        by.mean_by_mean * of_mean + by.mean_by_variance * of_variance,
        by.variance_by_mean * of_mean + by.variance_by_variance * of_variance,
    ]


def _rounded(scale: float) -> float:
    """Return the scale in which to take derivatives, since float32 would lose those of 1e-40."""
    return 2.0 ** (_SCALE_BITS * round(math.log2(scale) / _SCALE_BITS))


def _features(
    xp: Tracer, x: Symbol, posteriors: Sequence[Posterior[Any]], domain: Domain
) -> _Outputs:
    """Stack the outputs' features and last layers, padded with zeros to one size."""
    parts = [_features_anywhere(xp, x, posterior, domain) for posterior in posteriors]
    p = len(parts)
    width, rank = np.max([layer.factor.shape for _, layer in parts], axis=0).tolist()
    limits.require(p * width * rank, _MOST_IN_A_FILE, "numbers in the last layers")
    means, factors = np.zeros((p, width)), np.zeros((p, width, rank))
    features = []
    for i, (own, layer) in enumerate(parts):
        rows, columns = layer.factor.shape
        means[i, :rows], factors[i, :rows, :columns] = layer.mean, layer.factor
        features.append(own)
        if rows < width:
            features.append(np.zeros((1, width - rows)))
    return {
        "features": (_joined(xp, features), (p, width)),
        "last_layer_mean": (constant(means, xp.x.dtype), None),
        "last_layer_factor": (constant(factors, xp.x.dtype), None),
    }


def _features_anywhere(
    xp: Tracer, x: Symbol, posterior: Posterior[Any], domain: Domain
) -> tuple[Tensor, LastLayer]:
    """Return features and a last layer that give the posterior's moments outside the bounds too.

    A network's own features hold only inside. Outside they are 0, and two more carry the mean and
    the std.
    """
    features, layer = posterior.features(xp, x), posterior.last_layer()
    if not posterior.has_fallback:
        return features, layer
    at = posterior.marginals(xp, x)
    inside = xp.equal(domain.squared_distance_outside(xp, x), 0.0)
    beyond = (1 - inside) * xp.concat([at.mean, xp.sqrt(at.variance)])
    layer = layer.with_feature(mean=1, std=0).with_feature(mean=0, std=1)
    return xp.concat([inside * features, beyond]), layer


def _joined(xp: Tracer, values: Sequence[Tensor]) -> Symbol:
    return xp.symbol(xp.concat(values))
