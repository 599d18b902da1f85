"""The acquisition functions. Each maps k outputs' means and stds, N x k, to a value to maximise.

Objectives are signed so that all are minimised. Each function also returns its derivatives by the
means and by the stds. A list of functions is maximised in stages, each from the last one's result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TypeAlias

import numpy as np
from scipy import special

from distill.backends.ops import Floats
from distill.optimize import gaussian, pareto
from distill.optimize.gaussian import ValueAndGradient
from distill.optimize.hypervolume import Boxes

Acquisition: TypeAlias = Callable[[Floats, Floats], ValueAndGradient]

# A recommended point meets each constraint by this many stds, which is 95% sure.
_SURE = float(special.ndtri(0.95))
# Constraints are penalised with these weights in turn. A steep penalty alone would stall the search
# where it first meets it.
_PENALTIES = (1e2, 1e4, 1e7)
# The factor for noise is raised to this power, since on few rows much of a fitted noise is only its
# prior.
_NOISE_FACTOR_POWER = 0.5
# A mean is given this share of its output's scale as a std, so that the hypervolume has a gradient
# behind the front too.
_SMOOTHING = 1e-3


@dataclass(frozen=True, eq=False)
class Objectives:
    """What is wanted of each of k outputs, on the latent scale.

    Attributes:
        signs, limits: as in `Problem`.
        scales: the prior's std.
        noise: the noise variance of a new measurement.
        variance_weights: as in `Likelihood`.
        calibration: the factor by which cross-validation has raised the teacher's variances.
    """

    signs: Floats
    limits: Floats
    scales: Floats
    noise: Floats
    variance_weights: Floats
    calibration: Floats

    @cached_property
    def columns(self) -> list[int]:
        """The positions of the outputs that are minimised or maximised."""
        return list(np.flatnonzero(self.signs).tolist())

    @cached_property
    def constrained(self) -> list[int]:
        return list(np.flatnonzero(np.isfinite(self.limits).any(axis=1)).tolist())

    def signed(self, means: Floats) -> Floats:
        """Return the objectives' values for these means, signed so that lower is better."""
        return np.asarray((self.signs * means)[:, self.columns])

    def feasible(self, means: Floats) -> Floats:
        """Return `signed` for only the rows whose means meet the constraints."""
        kept = (self.limits[:, 0] <= means) & (means <= self.limits[:, 1])
        return self.signed(means[kept.all(axis=1)])

    def feasibility(self, mean: Floats, std: Floats) -> ValueAndGradient:
        """Return the log of the probability that every constraint holds."""
        own = self.constrained
        low, high = self.limits[own].T
        value, *gradients = gaussian.log_between(low, high, mean[:, own], std[:, own])
        return _scatter(own, mean.shape, value.sum(axis=1), *gradients)

    def reference_point(self, front: Floats) -> Floats:
        """Return the hypervolume's reference point. A constraint on an objective states its own."""
        own = self.columns
        stated = np.where(self.signs > 0, self.limits[:, 1], -self.limits[:, 0])[own]
        return np.where(np.isfinite(stated), stated, pareto.reference(front, self.scales[own]))


def expected_improvement(objectives: Objectives, front: Floats) -> list[Acquisition]:
    """Return the log of the expected expected_improvement on `front`, or on its hypervolume.

    `front` is the Pareto front of the feasible rows' means, which unlike measurements allow for
    noise. If it is empty, the acquisition is the probability of feasibility.
    """
    if not len(front):
        return [_without_calibration(objectives, objectives.feasibility)]
    own = objectives.columns

    def volume(mean: Floats, std: Floats) -> ValueAndGradient:
        return _volume(objectives, boxes, mean, std)

    def single(mean: Floats, std: Floats) -> ValueAndGradient:
        sign = objectives.signs[own]
        value, by_mean, by_std = gaussian.log_improvement(
            front.min(), sign * mean[:, own], std[:, own]
        )
        return _scatter(own, mean.shape, value[:, 0], sign * by_mean, by_std)

    def noise_factor(mean: Floats, std: Floats) -> ValueAndGradient:
        """Return the log of Huang et al.'s factor, which is small where noise swamps the std."""
        if not (noise := (objectives.noise / objectives.calibration)[own]).all():
            return np.zeros(len(mean)), np.zeros(mean.shape), np.zeros(mean.shape)
        s, weight = std[:, own], _NOISE_FACTOR_POWER / len(own)
        total = np.sqrt(s * s + noise)
        share = s * s / (total * (total + np.sqrt(noise)))
        slope = np.sqrt(noise) * s / (total**3 * share)
        return _scatter(own, mean.shape, weight * np.log(share).sum(axis=1), 0 * s, weight * slope)

    if len(own) > 1:
        boxes = Boxes.of(
            *pareto.boxes(front, objectives.reference_point(front), objectives.scales[own])
        )
    parts: list[Acquisition] = [single if len(own) == 1 else volume, noise_factor]
    if objectives.constrained:
        parts.append(objectives.feasibility)
    return [_without_calibration(objectives, _total(*parts))]


def best_mean(objectives: Objectives, front: Floats, chosen: Floats) -> list[Acquisition]:
    """Return the posterior mean as a function to optimise, with ever harder constraint penalties.

    With several objectives, the best mean adds most to the hypervolume of the means `chosen`. The
    rows' `front` gives the reference point.
    """
    own = objectives.columns
    half = objectives.variance_weights  # A log-normal's mean grows with its latent variance.

    def single(mean: Floats, std: Floats) -> ValueAndGradient:
        weights = -objectives.signs / objectives.scales * np.ones(mean.shape)
        return (weights * (mean + half * std * std)).sum(axis=1), weights, 2 * weights * half * std

    def volume(mean: Floats, std: Floats) -> ValueAndGradient:
        smoothing = _SMOOTHING * objectives.scales * np.ones(mean.shape)
        value, by_mean, _ = _volume(objectives, boxes, mean + half * std * std, smoothing)
        return value, by_mean, 2 * by_mean * half * std

    def penalty(weight: float) -> Acquisition:
        def acquisition(mean: Floats, std: Floats) -> ValueAndGradient:
            over = np.maximum(mean + _SURE * std - objectives.limits[:, 1], 0) / objectives.scales
            under = np.maximum(objectives.limits[:, 0] - mean + _SURE * std, 0) / objectives.scales
            slope = -2 * weight / objectives.scales
            value = -weight * (over * over + under * under).sum(axis=1)
            return value, slope * (over - under), slope * _SURE * (over + under)

        return acquisition

    if len(own) > 1:
        taken = pareto.front(objectives.signed(chosen))
        boxes = Boxes.of(
            *pareto.boxes(taken, objectives.reference_point(front), objectives.scales[own])
        )
    of_mean = single if len(own) == 1 else volume
    return (
        [_total(of_mean, penalty(one)) for one in _PENALTIES]
        if objectives.constrained
        else [of_mean]
    )


def uncertainty(objectives: Objectives) -> list[Acquisition]:
    """Return the log of the summed, standardised variances of the objectives or of all outputs."""
    weights = (np.abs(objectives.signs) if objectives.columns else 1.0) / objectives.scales**2

    def acquisition(mean: Floats, std: Floats) -> ValueAndGradient:
        total = (weights * std * std).sum(axis=1)
        return np.log(total), np.zeros(mean.shape), 2 * weights * std / total[:, None]

    return [_total(acquisition, objectives.feasibility) if objectives.constrained else acquisition]


def _without_calibration(objectives: Objectives, acquisition: Acquisition) -> Acquisition:
    """Undo the variance calibration of a fit to few rows, on which a search would only wander."""
    share = objectives.calibration**-0.5

    def narrower(mean: Floats, std: Floats) -> ValueAndGradient:
        value, by_mean, by_std = acquisition(mean, share * std)
        return value, by_mean, share * by_std

    return narrower


def _volume(objectives: Objectives, boxes: Boxes, mean: Floats, std: Floats) -> ValueAndGradient:
    own, signs = objectives.columns, objectives.signs[objectives.columns]
    value, by_mean, by_std = boxes.log_improvement(signs * mean[:, own], std[:, own])
    return _scatter(own, mean.shape, value, signs * by_mean, by_std)


def _scatter(
    columns: list[int], shape: tuple[int, ...], value: Floats, *gradients: Floats
) -> ValueAndGradient:
    """Place the gradients for these `columns` among zeros for the other outputs."""
    if len(columns) == shape[1]:
        return value, gradients[0], gradients[1]
    both = np.zeros((2, *shape))
    both[:, :, columns] = gradients
    return value, both[0], both[1]


def _total(*parts: Acquisition) -> Acquisition:
    def add(a: ValueAndGradient, b: ValueAndGradient) -> ValueAndGradient:
        return a[0] + b[0], a[1] + b[1], a[2] + b[2]

    return lambda mean, std: reduce(add, (part(mean, std) for part in parts))
