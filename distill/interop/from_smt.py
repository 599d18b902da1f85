"""Converts SMT's kriging model to a GP spec."""

import copy
import warnings
from typing import Any

import numpy as np
from scipy import linalg
from smt.surrogate_models import KRG

from distill.backends.ops import Floats
from distill.errors import DistillWarning
from distill.interop.check import checked_specs, closest_source, suggest_from_posterior
from distill.interop.drafts import Draft, add_kernels, noise_fields
from distill.interop.source import SourceModel, missing_data, recognise, unsupported

# Kriging's trend has a flat prior, which a spec approximates by a wide one. A wider prior is closer
# to flat but adds rounding error, so each of these variances is tried, as a multiple of the
# kernel's.
_TREND_VARIANCES = (1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8)
_TOLERANCE = 1e-3
_KNOWN_TREND = 1e100  # With this precision, the trend adds no variance.
_TRENDS: dict[str, Draft] = {
    "constant": {"type": "constant"},
    "linear": {"type": "linear", "offset": 1.0},
    "quadratic": {"type": "polynomial", "offset": 1.0, "degree": 2},
}
_SMOOTHNESS = {"abs_exp": 0.5, "matern32": 1.5, "matern52": 2.5}
_BY_POWER = {1.0: "abs_exp", 2.0: "squar_exp"}


@suggest_from_posterior()
def from_smt(krg: Any) -> dict[str, Any]:
    """Return the spec of a trained `KRG`, including the uncertainty of its trend.

    Raises `UnsupportedModel` unless the spec reproduces `predict_values` and kriging's variance.
    """
    behaviour = ("_predict_values", "_predict_variances", "_componentwise_distance")
    recognise(krg, [KRG], behaviour, "from_smt reads a KRG")
    if not getattr(krg, "optimal_par", None):
        raise missing_data(krg, "call train() first")
    if not krg.is_continuous or krg.ny > 1:
        raise unsupported(krg, "from_smt reads one output of continuous inputs")
    x, y = krg.training_points[None][0]
    scale = float(np.ravel(krg.y_std)[0])
    beta = np.ravel(krg.optimal_par["beta"])
    variance = float(np.ravel(krg.optimal_par["sigma2"])[0])
    # The diagonal of the correlation matrix, from its Cholesky factor `C`, is 1 plus the nugget and
    # the noise, however those were set.
    noise = np.square(krg.optimal_par["C"]).sum(axis=1) - 1
    noise = np.maximum(
        noise if krg.options["use_het_noise"] else np.median(noise, keepdims=True), 0
    )
    fitted = noise.min() if krg.options["eval_noise"] and not krg.options["use_het_noise"] else 0.0
    slopes = np.pad(beta[1:], (0, krg.nx))[: krg.nx]
    draft = {
        "x": np.asarray(x, np.float64),
        "y": np.ravel(y).astype(np.float64),
        # With the estimated trend as the prior mean, the posterior mean is exact whatever the width
        # of the trend's prior.
        "mean": {"type": "linear", "weights": slopes, "bias": beta[0]},
        "input_scaling": {"shift": krg.X_offset, "scale": krg.X_scale},
        "output_scaling": {"shift": np.ravel(krg.y_mean)[0], "scale": scale},
        **noise_fields(variance * noise, variance * fitted),
    }
    kernel = _correlation(krg) | {"variance": variance / scale**2}

    def moments(points: Floats) -> tuple[Floats, Floats]:
        return krg.predict_values(points), _kriging_variance(krg, points)

    def source(width: float) -> SourceModel:
        trend = _TRENDS[krg.options["poly"]] | {"variance": width * kernel["variance"]}
        return SourceModel(
            [draft | {"kernel": add_kernels(kernel, trend)}], moments, tolerance=_TOLERANCE
        )

    spec = checked_specs([closest_source(list(map(source, _TREND_VARIANCES)))])
    assert isinstance(spec, dict)
    reported = krg.predict_variances(np.array(spec["check"]["x"]))
    correct = spec["check"]["variance"]
    if (
        gap := np.max(np.abs(reported.ravel() - correct) / (correct + np.median(correct)))
    ) > _TOLERANCE:
        message = (
            f"SMT's predict_variances is up to {gap:.0%} from kriging's variance, as it takes the "
            "trend's coefficients to be independent; the spec has kriging's"
        )
        warnings.warn(message, DistillWarning, stacklevel=3)
    return spec


def _kriging_variance(krg: Any, x: Floats) -> Floats:
    """Return the variance of universal kriging at `x`, computed from SMT's own factors.

    It is `sigma2 (1 - r' R^-1 r + |G^-T u|^2)`, with `u = F' R^-1 r - f`. SMT 2.15 solves with the
    diagonal of `G` alone, which is right only for a constant trend. So each entry of `u` is
    obtained here as the prediction of a copy with other coefficients, and the last term is added to
    the variance that SMT gives for a known trend.
    """
    parts = krg.optimal_par
    probe = copy.copy(krg)
    weights = linalg.solve_triangular(parts["C"].T, parts["Ft"])
    identity = np.eye(len(parts["G"]))
    columns = []
    for gamma, beta in zip(weights.T, -identity, strict=True):
        probe.optimal_par = parts | {"gamma": gamma[:, None], "beta": beta[:, None]}
        columns.append(((probe.predict_values(x) - krg.y_mean) / krg.y_std).ravel())
    trend_variance = np.square(linalg.solve_triangular(parts["G"].T, columns, lower=True)).sum(
        axis=0
    )
    probe.optimal_par = parts | {"G": _KNOWN_TREND * identity}
    return np.asarray(probe.predict_variances(x) + parts["sigma2"] * trend_variance[:, None])


def _correlation(krg: Any) -> Draft:
    """Return the kernel of the model's correlation function, with unit variance.

    SMT multiplies one factor for each input, which for a Matern kernel is not a function of one
    distance.
    """
    name = krg.options["corr"]
    theta = np.broadcast_to(np.ravel(krg.optimal_theta), krg.nx)
    name = _BY_POWER.get(krg.options["pow_exp_power"]) if name == "pow_exp" else name
    if name == "squar_exp":
        return {"type": "rbf", "lengthscale": 1 / np.sqrt(2 * theta)}
    if not isinstance(name, str) or name not in _SMOOTHNESS:
        known = "squar_exp, abs_exp, matern32, matern52, and pow_exp with a power of 1 or 2"
        raise unsupported(krg, f"a spec can express only the correlations {known}")
    factors = [
        {"type": "matern", "nu": _SMOOTHNESS[name], "dims": [i], "lengthscale": 1 / one}
        for i, one in enumerate(theta.tolist())
    ]
    return {"type": "product", "kernels": factors}
