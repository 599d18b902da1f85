"""The moments of a model's outputs over Gaussian inputs.

With `m` and `v` the model's mean and variance, and each expectation over the input:

    mean = E[m],    variance = E[v] + E[(m - mean)^2]

A fixed cubature rule takes the expectations. The answer is therefore repeatable, as smooth in `x`
as the model is, and the same whatever other points are in the call.
"""

import math
from typing import Any, get_args

import numpy as np

from distill import limits
from distill.analysis.cubature import Rule, gaussian_rule
from distill.analysis.input_covariance import covariance_roots
from distill.backends.numpy_ops import blocks
from distill.backends.ops import Floats
from distill.data import counts
from distill.errors import InvalidInput
from distill.pipeline.state import ModelState
from distill.prediction import Prediction
from distill.predictor import OutOfDomain, Predictor
from distill.records import require_choice
from distill.runtime.graphs import Precision

UNCERTAIN_POINTS = 100_000
MOST_OUTSIDE = 0.05  # An input is in the domain if at most this share of its mass lies outside.
# A node at which the model is undefined keeps this share of its weight, so that some weight is left
# even if all are.
_DROPPED = 1e-30


def predict_over_inputs(
    state: ModelState,
    x: Any,
    input_covariance: Any,
    *,
    variance: bool,
    gradient: bool,
    covariance: bool,
    precision: Precision,
    out_of_domain: OutOfDomain,
    threads: int | None,
) -> Prediction:
    """Answer as `Model.predict` does with an `input_covariance`."""
    require_choice(out_of_domain, "out_of_domain", get_args(OutOfDomain))
    if covariance:
        raise InvalidInput(
            "covariance: cannot be combined with `input_covariance`, which does not say how the "
            "inputs of different points vary together; use `sample`"
        )
    domain = state.distillation.domain
    d, p = len(domain.inputs), len(state.distillation.output_names)
    require_answerable(counts.points_shape(x, d), d, p, gradient)
    x = domain.inputs.encode(x)
    shape, centres = x.shape[:-1], x.reshape(-1, d)
    require_answerable(shape, d, p, gradient)  # Some forms show their size only now.
    roots = covariance_roots(input_covariance, shape, domain)

    sizes: dict[str, tuple[int, ...]] = {"mean": (p,), "noise_variance": (p,), "outside": ()}
    if variance:
        sizes["variance"] = (p,)
    if gradient:
        sizes |= {f"{name}_gradient": (p, d) for name in ("mean", "variance") if name in sizes}
    results = {name: np.empty((len(centres), *size)) for name, size in sizes.items()}
    predict = Predictor(state).predict
    for members, uncertain in _by_uncertain_inputs(roots, len(centres)):
        rule = gaussian_rule(len(uncertain))
        for block in blocks(len(members), len(rule.weights) * (d + p * (d if gradient else 1))):
            rows = members[block]
            own = roots if len(roots) == 1 else roots[rows]
            nodes, weights, is_defined = _nodes(centres[rows], own[..., uncertain], rule, state)
            at = predict(nodes, True, variance, gradient, False, precision, "flag", threads)
            for name, value in _moments(at, weights).items():
                results[name][rows] = value
            results["outside"][rows] = ~(at.in_domain & is_defined) @ rule.weights

    outside = results.pop("outside")
    if out_of_domain == "error" and (outside > MOST_OUTSIDE).any():
        row = int(np.argmax(outside > MOST_OUTSIDE))
        raise InvalidInput(
            f"x[{row}]: {outside[row]:.0%} of this Gaussian input lies outside the domain, where "
            "fidelity was not measured",
            code="out_of_domain",
        )
    shaped = {name: value.reshape(*shape, *value.shape[1:]) for name, value in results.items()}
    return Prediction(
        mean=shaped["mean"],
        variance=shaped.get("variance"),
        noise_variance=shaped["noise_variance"],
        in_domain=(outside <= MOST_OUTSIDE).reshape(shape),
        mean_gradient=shaped.get("mean_gradient"),
        variance_gradient=shaped.get("variance_gradient"),
        _over_inputs=True,
    )


def require_answerable(shape: tuple[int, ...], inputs: int, outputs: int, gradient: bool) -> None:
    """Raise if Gaussian inputs of the batch `shape` would be over a limit."""
    limits.require(math.prod(shape), UNCERTAIN_POINTS, "points with an input covariance")
    counts.require_answerable(shape, inputs, outputs, gradient, False)


def _by_uncertain_inputs(roots: Floats, count: int) -> list[tuple[Any, Any]]:
    """Group the points by which inputs are uncertain. Give the positions of both."""
    groups: dict[bytes, list[int]] = {}
    patterns = roots.any(axis=1)
    if len(roots) == 1:
        return [(np.arange(count), np.flatnonzero(patterns[0]))]
    for row, pattern in enumerate(patterns):
        groups.setdefault(pattern.tobytes(), []).append(row)
    return [(np.array(rows), np.flatnonzero(patterns[rows[0]])) for rows in groups.values()]


def _nodes(
    centres: Floats, roots: Floats, rule: Rule, state: ModelState
) -> tuple[Floats, Floats, Any]:
    """Return N x K x d points, their N x K weights, and whether the model is defined at each.

    An input that the user listed in `log` cannot be 0 or less, so its Gaussian is cut off there.
    """
    inputs = state.distillation.domain.inputs
    nodes = centres[:, None] + rule.nodes @ roots.mT
    positive = [i for i in inputs.logs if not inputs.items[i].chose_log]
    is_defined = (nodes[..., positive] > 0).all(axis=-1)
    if not is_defined.all():
        nodes = np.where(is_defined[..., None], nodes, centres[:, None])
    weights = rule.weights * np.where(is_defined, 1.0, _DROPPED)
    return nodes, weights / weights.sum(axis=1, keepdims=True), is_defined


def _moments(at: Prediction, weights: Floats) -> dict[str, Floats]:
    """Combine the predictions at N x K nodes. The gradients are by each Gaussian's mean."""

    def expected(values: Floats) -> Floats:
        return np.asarray(np.einsum("nk,nk...->n...", weights, values))

    with np.errstate(over="ignore", invalid="ignore"):  # A log output may rightly overflow.
        mean = expected(at.mean)
        moments = {"mean": mean, "noise_variance": expected(at.noise_variance)}
        offsets = at.mean - mean[:, None]
        if at.variance is not None:
            total = expected(at.variance + offsets * offsets)
            moments["variance"] = np.where(np.isinf(mean), np.inf, total)
        if at.mean_gradient is not None:
            moments["mean_gradient"] = expected(at.mean_gradient)
            if at.variance_gradient is not None:
                slopes = at.variance_gradient + 2 * offsets[..., None] * at.mean_gradient
                moments["variance_gradient"] = expected(slopes)
    return moments
