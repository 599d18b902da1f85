"""The moments of a model's outputs over Gaussian inputs.

With `m` and `v` the model's mean and variance, and each expectation over the input:

    mean = E[m],    variance = E[v] + E[(m - mean)^2]

A fixed cubature rule takes the expectations. The answer is therefore repeatable, as smooth in `x`
as the model is, and the same whatever other points are in the call.

`v` costs far more than `m`, and a coarse rule suffices for it: where it changes much across the
input, so does `m`, and the second term is then the larger.
"""

import math
from typing import Any, NamedTuple, get_args

import numpy as np

from distill import limits
from distill.analysis.cubature import gaussian_rule, node_count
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
    require_choice(precision, "precision", get_args(Precision))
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
    integrator = _Integrator(state, gradient, precision, threads)
    for members, uncertain in _by_uncertain_inputs(roots, len(centres)):
        width = node_count(len(uncertain)) * (d + p * (d if gradient else 1))
        for block in blocks(len(members), width):
            rows = members[block]
            own = roots if len(roots) == 1 else roots[rows]
            moments = integrator.moments(centres[rows], own[..., uncertain], variance)
            for name, values in results.items():
                values[rows] = moments[name]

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
    limits.require(math.prod(shape), limits.UNCERTAIN_POINTS, "points with an input covariance")
    counts.require_answerable(shape, inputs, outputs, gradient, False)


def _by_uncertain_inputs(roots: Floats, count: int) -> list[tuple[Any, Any]]:
    """Group the points by which inputs are uncertain. Give the positions of both."""
    patterns = np.asarray(roots.any(axis=1))
    if len(roots) == 1:
        return [(np.arange(count), np.flatnonzero(patterns[0]))]
    groups: dict[bytes, list[int]] = {}
    for row, pattern in enumerate(patterns):
        groups.setdefault(pattern.tobytes(), []).append(row)
    return [(np.array(rows), np.flatnonzero(patterns[rows[0]])) for rows in groups.values()]


class _AtNodes(NamedTuple):
    """The predictions at the K nodes of N Gaussians, their weights, and each one's mass outside."""

    prediction: Prediction
    weights: Floats
    outside: Floats

    def expected(self, values: Floats) -> Floats:
        return np.asarray(np.einsum("nk,nk...->n...", self.weights, values))


class _Integrator:
    """Integrates over N Gaussians that have the same k uncertain inputs."""

    def __init__(
        self, state: ModelState, gradient: bool, precision: Precision, threads: int | None
    ) -> None:
        inputs = state.distillation.domain.inputs
        self._predictor = Predictor(state)
        self._gradient, self._precision, self._threads = gradient, precision, threads
        self._has_links = not state.distillation.likelihoods.is_identity
        self._positive = [i for i in inputs.logs if not inputs.items[i].chose_log]

    def moments(self, centres: Floats, roots: Floats, variance: bool) -> dict[str, Floats]:
        """Return the moments, given N x d x k `roots`. Gradients are by each Gaussian's mean."""
        many, few = (node_count(roots.shape[-1], coarse=one) for one in (False, True))
        # Under a link, the mean costs as much as the variance, since it depends on it.
        is_split = variance and few < many and not self._has_links
        fine = self._at_nodes(centres, roots, many, variance and not is_split)
        coarse = self._at_nodes(centres, roots, few, True) if is_split else fine
        at, own = fine.prediction, coarse.prediction
        with np.errstate(over="ignore", invalid="ignore"):  # A log output may rightly overflow.
            mean, noise = fine.expected(at.mean), fine.expected(at.noise_variance)
            moments = {"mean": mean, "noise_variance": noise, "outside": fine.outside}
            offsets = at.mean - mean[:, None]
            if variance:
                total = coarse.expected(own.variance) + fine.expected(offsets * offsets)
                moments["variance"] = np.where(np.isinf(mean), np.inf, total)
            if at.mean_gradient is not None:
                moments["mean_gradient"] = fine.expected(at.mean_gradient)
                if own.variance_gradient is not None:
                    of_mean = fine.expected(2 * offsets[..., None] * at.mean_gradient)
                    moments["variance_gradient"] = coarse.expected(own.variance_gradient) + of_mean
        return moments

    def _at_nodes(self, centres: Floats, roots: Floats, count: int, variance: bool) -> _AtNodes:
        rule = gaussian_rule(roots.shape[-1], count)
        nodes = centres[:, None] + rule.nodes @ roots.mT
        # An input that the user listed in `log` cannot be 0 or less, so its Gaussian is cut there.
        is_defined = np.asarray((nodes[..., self._positive] > 0).all(axis=-1))
        if not is_defined.all():
            nodes = np.where(is_defined[..., None], nodes, centres[:, None])
        weights = rule.weights * np.where(is_defined, 1.0, _DROPPED)
        at = self._predictor.predict(
            nodes, True, variance, self._gradient, False, self._precision, "flag", self._threads
        )
        outside = ~(at.in_domain & is_defined) @ rule.weights
        return _AtNodes(at, weights / weights.sum(axis=1, keepdims=True), outside)
