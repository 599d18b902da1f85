"""Converts SMT's kriging models to a GP spec."""

import copy
import warnings
from typing import Any

import numpy as np
from scipy import linalg
from smt.applications import MFK
from smt.surrogate_models import KRG

from distill.backends.ops import Floats
from distill.errors import DistillWarning
from distill.interop.check import checked_specs, closest_source, suggest_from_posterior
from distill.interop.drafts import Draft, add_kernels, multiply_kernels, noise_fields
from distill.interop.source import SourceModel, missing_data, recognise, unsupported
from distill.teachers.gp import GPTeacher
from distill.teachers.spec import parse_spec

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
_MOST_STDS = 0.1  # An MFK's spec may move the mean by this many stds, which is a KL of 0.005.
_BY_POWER = {1.0: "abs_exp", 2.0: "squar_exp"}


@suggest_from_posterior()
def from_smt(krg: Any) -> dict[str, Any]:
    """Return the spec of a trained `KRG`, or `MFK`, including the uncertainty of its trend.

    The spec of an `MFK` has one more input, the last: the fidelity, from 0 for the coarsest.

    Raises `UnsupportedModel` unless the spec reproduces `predict_values` and kriging's variance.
    """
    behaviour = ("_predict_values", "_predict_variances", "_componentwise_distance")
    recognise(krg, [MFK, KRG], behaviour, "from_smt reads a KRG or an MFK")
    if not getattr(krg, "optimal_par", None):
        raise missing_data(krg, "call train() first")
    if not krg.is_continuous or krg.ny > 1:
        raise unsupported(krg, "from_smt reads one output of continuous inputs")
    sources = _multi_fidelity(krg) if isinstance(krg, MFK) else _kriging(krg)
    spec = checked_specs([closest_source(sources)])
    assert isinstance(spec, dict)
    if isinstance(krg, MFK):
        _require_the_same_mean(krg, spec)
    _warn_if_smt_differs(krg, spec["check"])
    return spec


def _kriging(krg: Any) -> list[SourceModel]:
    """Return the model once for each width of its trend's prior."""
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
    kernel = _correlation(krg, krg.optimal_theta) | {"variance": variance / scale**2}

    def moments(points: Floats) -> tuple[Floats, Floats]:
        return krg.predict_values(points), _kriging_variance(krg, points)

    def source(width: float) -> SourceModel:
        trend = _TRENDS[krg.options["poly"]] | {"variance": width * kernel["variance"]}
        return SourceModel(
            [draft | {"kernel": add_kernels(kernel, trend)}], moments, tolerance=_TOLERANCE
        )

    return list(map(source, _TREND_VARIANCES))


def _multi_fidelity(mfk: Any) -> list[SourceModel]:
    """Return Kennedy and O'Hagan's GP, `f_l = rho_l f_(l-1) + d_l`, for each width of its trends.

    Discrepancy `d_j` enters level l times the product of the rhos between them. On nested designs
    that GP's posterior is the one that MFK computes level by level.
    """
    if mfk.options["rho_regr"] != "constant" or mfk.options["use_het_noise"]:
        raise unsupported(mfk, "from_smt reads an MFK with a constant rho and one noise a level")
    parts, levels, scale = mfk.optimal_par, mfk.nlvl, float(np.ravel(mfk.y_std)[0])
    rhos = [1.0, *(float(np.ravel(part["beta"])[0]) for part in parts[1:])]
    variances = [float(np.ravel(part["sigma2"])[0]) for part in parts]
    nuggets = [max(np.median(np.square(part["C"]).sum(axis=1)) - 1, 0) for part in parts]
    level = np.repeat(np.arange(levels), [len(x) for x in mfk.X])
    draft = {
        "x": np.column_stack([np.vstack(mfk.X), level]),
        "y": np.vstack(mfk.y).ravel().astype(np.float64),
        "input_scaling": {"shift": [*mfk.X_offset, 0.0], "scale": [*mfk.X_scale, 1.0]},
        "output_scaling": {"shift": np.ravel(mfk.y_mean)[0], "scale": scale},
        "prediction_noise_variance": variances[-1] * nuggets[-1],
        **noise_fields(np.multiply(variances, nuggets)[level], 0.0),
    }
    known = _with_known_rhos(mfk)

    def moments(points: Floats) -> tuple[Floats, Floats]:
        x, at, means = points[:, :-1], points[:, -1:].astype(int), []
        for count in range(1, levels + 1):
            known.nlvl = count
            means.append(known.predict_values(x))
        with warnings.catch_warnings(action="ignore", category=linalg.LinAlgWarning):
            every = np.hstack(means), known.predict_variances_all_levels(x)[0]
        return np.take_along_axis(every[0], at, 1), np.take_along_axis(every[1], at, 1)

    def source(width: float) -> SourceModel:
        terms = []
        for j, variance in enumerate(np.divide(variances, scale**2).tolist()):
            loadings = np.append(np.zeros(j), np.cumprod([1.0, *rhos[j + 1 :]]))
            own = _correlation(mfk, mfk.optimal_theta[j]) | {"variance": variance}
            trend = _TRENDS[mfk.options["poly"]] | {"variance": width * max(variance, 1.0)}
            scales = {"type": "coregion", "dims": [mfk.nx], "loadings": loadings}
            terms.append(multiply_kernels(add_kernels(own, trend), scales))
        kernel = {"type": "sum", "kernels": terms}
        return SourceModel([draft | {"kernel": kernel}], moments, tolerance=_TOLERANCE)

    return list(map(source, _TREND_VARIANCES))


def _with_known_rhos(mfk: Any) -> Any:
    """Return a copy whose variances take each rho as known, which a GP must."""
    known = copy.deepcopy(mfk)
    known.options["propagate_uncertainty"] = True
    for part in known.optimal_par[1:]:
        trend = np.linalg.qr(part["Ft"][:, 1:], mode="r")
        part["G"] = linalg.block_diag(_KNOWN_TREND, trend)
    return known


def _require_the_same_mean(mfk: Any, spec: dict[str, Any]) -> None:
    """Raise if rounding has moved the mean, which a check forgives.

    SMT factorises each level by itself, and so survives variances that differ by many orders of
    size. One GP over all levels then loses the digits of the smaller ones.
    """
    check, (teacher,) = spec["check"], parse_spec(spec).teachers
    assert isinstance(teacher, GPTeacher)
    mean, std = teacher.moments(np.array(check["x"], np.float64))[0], np.sqrt(check["variance"])
    if np.max(np.abs(mean - check["mean"]) / (std + np.median(std))) > _MOST_STDS:
        raise unsupported(
            mfk, "its levels are too close to singular for one GP; narrow its theta_bounds"
        )


def _warn_if_smt_differs(krg: Any, check: dict[str, Any]) -> None:
    x, correct = np.array(check["x"], np.float64), np.array(check["variance"])
    cause = "takes the trend's coefficients to be independent; the spec has kriging's"
    if isinstance(krg, MFK):
        finest = x[:, -1] == krg.nlvl - 1
        x, correct = x[finest, :-1], correct[finest]
        cause = "allows for an uncertain rho, and rounds differently; the spec takes rho as known"
    reported = krg.predict_variances(x).ravel()
    if (gap := np.max(np.abs(reported - correct) / (correct + np.median(correct)))) > _TOLERANCE:
        message = (
            f"SMT's predict_variances is up to {gap:.0%} from kriging's variance, as it {cause}"
        )
        warnings.warn(message, DistillWarning, stacklevel=4)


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


def _correlation(krg: Any, theta: Floats) -> Draft:
    """Return the kernel of the model's correlation function, with unit variance.

    SMT multiplies one factor for each input, which for a Matern kernel is not a function of one
    distance.
    """
    name = krg.options["corr"]
    theta = np.broadcast_to(np.ravel(theta), krg.nx)
    name = _BY_POWER.get(krg.options["pow_exp_power"]) if name == "pow_exp" else name
    if name == "squar_exp":
        return {"type": "rbf", "lengthscale": 1 / np.sqrt(2 * theta), "dims": list(range(krg.nx))}
    if not isinstance(name, str) or name not in _SMOOTHNESS:
        known = "squar_exp, abs_exp, matern32, matern52, and pow_exp with a power of 1 or 2"
        raise unsupported(krg, f"a spec can express only the correlations {known}")
    factors = [
        {"type": "matern", "nu": _SMOOTHNESS[name], "dims": [i], "lengthscale": 1 / one}
        for i, one in enumerate(theta.tolist())
    ]
    return {"type": "product", "kernels": factors}
