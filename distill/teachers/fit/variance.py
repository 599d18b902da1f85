"""Fits how the variance of the leave-one-out errors changes with the inputs, and their tails.

Row i's error is taken to have the variance `known_i + exp(g(x_i))`, where g is a GP on a few RBF
features. Its mode is found by Fisher scoring, and its evidence by Laplace's approximation. With
the cavities as `known`, that has the same stationary point as the teacher's marginal likelihood.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.data.inputs import Inputs
from distill.gp.scales import Envelope
from distill.likelihoods import noise

_CENTRES = 32
_SAME_CENTRE = 0.3  # A centre within this many lengthscales of another would add nothing.
# These lengthscales are tried over all inputs together, and over one input, in standard units.
_LENGTHSCALES, _OF_ONE_INPUT = (0.25, 0.5, 1.0, 2.0), (0.1, 0.3, 1.5)
_APART = 0.2  # With this lengthscale, two levels' indices are as good as independent.
_LEAST_RELEVANCE = 0.02  # An input with under this share of the highest relevance is left out.
_FINALISTS = 4  # This many candidates are fitted, after one step of scoring has ranked them all.
_LEAST_EIGENVALUE = 1e-4  # Weaker directions would only make large weights that cancel.
_LEVEL_VARIANCE = 9.0  # The prior variance of g's constant part is wide.
_AMPLITUDES = (0.01, 100.0)  # The prior variance of the rest of g is fitted within these limits.
_STEPS, _LONGEST_STEP, _SETTLED = 25, 1.5, 0.03  # The last two are changes in g.
_DEGREES_OF_FREEDOM = (3.0, 4.0, 6.0, 10.0, 20.0)  # Under 3, the variance is too poorly known.
_TAILS_MARGIN = 4.0  # Student's t must gain this many nats, which chance gives once in 400 fits.
_LEVELS = np.geomspace(0.5, 8, 13)  # These factors on the fitted noise are tried with each t.
_SHARES = (0.1, 0.3, 0.6)  # The Gaussian is also tried with these shares of its variance.
_OUTLIERS_EXPECTED = 0.3  # A table is expected to hold this many gross errors, whatever its tails.


@dataclass(frozen=True)
class Errors:
    """The leave-one-out errors at the standardised inputs `z`.

    Attributes:
        known: the part of each one's variance that is not to be fitted.
        dof: each one's degrees of freedom, which are large for the Gaussian.
    """

    z: Floats
    error: Floats
    known: Floats
    dof: Floats


class VarianceFunction(NamedTuple):
    """A fitted `exp(g)`.

    Attributes:
        gain: the nats of evidence that it gains over a constant.
        dof: the number of Gaussian errors that would measure a variance as precisely as it is
            known at the average row.
    """

    envelope: Envelope
    gain: float
    dof: float


def fit_variance(
    errors: Errors, level: float, relevance: Floats, inputs: Inputs, rng: np.random.Generator
) -> VarianceFunction:
    """Return the best of several shapes. `relevance` holds the kernel's inverse lengthscales."""
    constant, (start,), _ = _laplace(np.empty((len(errors.z), 0)), errors, math.log(level))
    score, information = _score(errors, np.full(len(errors.z), start))
    ranked = []
    for dims, lengthscale in _shapes(relevance, inputs):
        u = errors.z[:, dims] / lengthscale
        centres = _centres(u, rng)
        values, vectors = np.linalg.eigh(_rbf(u[centres], u[centres]))
        strong = values > _LEAST_EIGENVALUE * values[-1]
        whitener = vectors[:, strong] / np.sqrt(values[strong])
        features = _rbf(u, u[centres]) @ whitener
        shape = Envelope(
            dims=tuple(dims),
            lengthscale=tuple(lengthscale.tolist()),
            centres=tuple(map(tuple, errors.z[np.ix_(centres, dims)].tolist())),
            weights=(),
        )
        ranked.append((_one_step_gain(features, score, information), shape, features, whitener))
        ranked = sorted(ranked, key=lambda one: -one[0])[:_FINALISTS]
    results = []
    for _, shape, features, whitener in ranked:
        evidence, weights, uncertainty = _laplace(features, errors, start)
        fields = {
            "variance": math.exp(weights[0]),
            "weights": tuple((whitener @ weights[1:]).tolist()),
            "highest": float((features @ weights[1:]).max(initial=0.0)),
        }
        envelope = shape.model_copy(update=fields)
        results.append(VarianceFunction(envelope, evidence - constant, 2 / uncertainty))
    return max(results, key=lambda one: one.gain)


def fit_tails(
    error: Floats, latent: Floats, fitted: Floats, *, rescale: bool
) -> tuple[float | None, float]:
    """Return the errors' degrees of freedom, or None if Gaussian, and a factor on `fitted`.

    An error may also be a gross one, with a density that falls as one over its size. So a single
    mistake is not taken for heavy tails. Without `rescale`, the factor is 1.
    """
    gross = math.log(_OUTLIERS_EXPECTED / len(error) / 10)
    gross -= np.log(np.abs(error) + np.sqrt(latent + fitted))

    def score(dof: float | None, factor: float, share: float = 1.0) -> float:
        usual = noise.log_density(error, share * (latent + factor * fitted), dof)
        return float(np.logaddexp(usual, gross).sum())

    factors = _LEVELS.tolist() if rescale else [1.0]
    best, dof, factor = max((score(d, f), d, f) for d in _DEGREES_OF_FREEDOM for f in factors)
    # Errors that are merely smaller than predicted would suit a t too, by its narrower centre.
    gaussian = max(score(None, f) for f in factors)
    gaussian = max(gaussian, *(score(None, 1.0, share) for share in _SHARES))
    return (dof, factor) if best > gaussian + _TAILS_MARGIN else (None, 1.0)


def _shapes(relevance: Floats, inputs: Inputs) -> Iterator[tuple[list[int], Floats]]:
    """Yield the inputs and the lengthscales to try: the kernel's, equal ones, and single inputs."""
    numeric = list(inputs.numeric)
    if len(numeric) > 1:
        for metric in (relevance[numeric], np.ones(len(numeric))):
            if used := np.flatnonzero(metric > _LEAST_RELEVANCE * metric.max()).tolist():
                unit = np.linalg.norm(metric) / metric[used]
                yield from (([numeric[i] for i in used], unit * one) for one in _LENGTHSCALES)
    yield from (([i], np.array([one])) for i in numeric for one in _OF_ONE_INPUT)
    yield from (([i], np.array([_APART])) for i in inputs.categorical)


def _centres(u: Floats, rng: np.random.Generator) -> list[int]:
    """Choose spread-out rows. Their errors play no part, since that would flatter the evidence."""
    chosen, gap = [int(rng.integers(len(u)))], np.full(len(u), np.inf)
    while len(chosen) < _CENTRES:
        gap = np.minimum(gap, np.linalg.norm(u - u[chosen[-1]], axis=1))
        odds = np.cumsum(np.where(gap > _SAME_CENTRE, gap, 0.0))
        if not odds[-1] > 0:
            break
        chosen.append(int(np.searchsorted(odds, rng.random() * odds[-1], side="right")))
    return chosen


def _rbf(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.exp(-0.5 * NUMPY.squared_distance(a, b)))


def _score(errors: Errors, g: Floats) -> tuple[Floats, Floats]:
    """Return the derivative of each row's log density by g, and its Fisher information."""
    total, dof = errors.known + np.exp(g), errors.dof
    share, squared = np.exp(g) / total, errors.error**2 / total
    return share * ((dof + 1) * squared / (dof - 2 + squared) - 1) / 2, share**2 * dof / (
        dof + 3
    ) / 2


def _one_step_gain(features: Floats, score: Floats, information: Floats) -> float:
    """Return the gain in evidence under a quadratic expansion about a constant variance."""
    values, vectors = np.linalg.eigh(features.T @ (features * information[:, None]))
    pull, amplitude = (score @ features @ vectors) ** 2, np.geomspace(0.03, 30, 7)[:, None]
    gains = pull / (values + 1 / amplitude) - np.log1p(amplitude * np.maximum(values, 0))
    return float(gains.sum(axis=1).max() / 2)


def _laplace(features: Floats, errors: Errors, start: float) -> tuple[float, Floats, float]:
    """Return the log evidence, the constant and the weights at the mode, and g's mean variance.

    The weights' prior variance is fitted along the way, by MacKay's update.
    """
    design, m = np.column_stack([np.ones(len(features)), features]), features.shape[1]
    offset, amplitude = np.zeros(m + 1), 1.0
    for _ in range(_STEPS):
        score, information = _score(errors, start + design @ offset)
        prior = np.append(1 / _LEVEL_VARIANCE, np.full(m, 1 / amplitude))
        hessian = design.T @ (design * information[:, None]) + np.diag(prior)
        covariance = np.linalg.inv(hessian)
        step = covariance @ (score @ design - prior * offset)
        largest = float(np.abs(design @ step).max())
        offset = offset + step * _LONGEST_STEP / max(largest, _LONGEST_STEP)
        if largest < _SETTLED:
            break
        determined = m - np.trace(covariance[1:, 1:]) / amplitude
        amplitude = np.clip((offset[1:] @ offset[1:] + 1e-3) / max(determined, 1e-3), *_AMPLITUDES)
    total, dof = errors.known + np.exp(start + design @ offset), errors.dof
    misfit = np.log(total) + (dof + 1) * np.log1p(errors.error**2 / total / (dof - 2))
    occam = prior @ offset**2 + np.linalg.slogdet(hessian)[1] - np.log(prior).sum()
    offset[0] += start
    uncertainty = float(np.sum(design @ covariance * design) / len(design))
    return float(-(misfit.sum() + occam) / 2), offset, uncertainty
