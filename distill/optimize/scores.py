"""What a point is worth, from its means and stds, N x k. Higher is better.

Objectives are signed so that all are minimised. Each score also gives its slopes, N x k.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TypeAlias

import numpy as np
from scipy import special

from distill.backends.ops import Floats
from distill.optimize import gaussian, pareto
from distill.optimize.gaussian import Sloped
from distill.optimize.hypervolume import Boxes

Score: TypeAlias = Callable[[Floats, Floats], Sloped]

_SURE = float(special.ndtri(0.95))  # A design that is recommended keeps each constraint so surely.
_PENALTIES = (1e2, 1e4, 1e7)  # A steep one alone would stall the search where it first meets it.
_TRUST_IN_THE_NOISE = 0.5  # A power. On few rows, much of a fitted noise is only its prior.
_BLUR = 1e-3  # Of an output's scale: it gives a known mean a slope behind the front.


@dataclass(frozen=True, eq=False)
class Aims:
    """Of each of k outputs, in the GP's units. `signs` and `ends` are as in `Goal`."""

    signs: Floats
    ends: Floats
    scales: Floats
    noise: Floats
    logs: Floats
    widening: Floats

    @cached_property
    def objectives(self) -> list[int]:
        return list(np.flatnonzero(self.signs).tolist())

    @cached_property
    def constrained(self) -> list[int]:
        return list(np.flatnonzero(np.isfinite(self.ends).any(axis=1)).tolist())

    def signed(self, means: Floats) -> Floats:
        """The objectives of the rows with these means."""
        return np.asarray((self.signs * means)[:, self.objectives])

    def feasible(self, means: Floats) -> Floats:
        """The same, of those that keep the constraints."""
        kept = (self.ends[:, 0] <= means) & (means <= self.ends[:, 1])
        return self.signed(means[kept.all(axis=1)])

    def feasibility(self, mean: Floats, std: Floats) -> Sloped:
        """The log of the probability that every constraint holds."""
        own = self.constrained
        low, high = self.ends[own].T
        value, *slopes = gaussian.log_between(low, high, mean[:, own], std[:, own])
        return _among(own, mean.shape, value.sum(axis=1), *slopes)

    def limit(self, front: Floats) -> Floats:
        """Return the hypervolume's reference point. A constraint on an objective states its own."""
        own = self.objectives
        stated = np.where(self.signs > 0, self.ends[:, 1], -self.ends[:, 0])[own]
        return np.where(np.isfinite(stated), stated, pareto.reference(front, self.scales[own]))


def improvement(aims: Aims, front: Floats) -> list[Score]:
    """Return the log of the expected improvement on `front`, or on its hypervolume.

    `front` is the Pareto front of the feasible rows' means, which unlike measurements allow for
    noise. If it is empty, the score is the probability of feasibility.
    """
    if not len(front):
        return [_unwidened(aims, aims.feasibility)]
    own = aims.objectives

    def volume(mean: Floats, std: Floats) -> Sloped:
        return _volume(aims, boxes, mean, std)

    def single(mean: Floats, std: Floats) -> Sloped:
        sign = aims.signs[own]
        value, by_mean, by_std = gaussian.log_improvement(
            front.min(), sign * mean[:, own], std[:, own]
        )
        return _among(own, mean.shape, value[:, 0], sign * by_mean, by_std)

    def learnt(mean: Floats, std: Floats) -> Sloped:
        """Huang et al.'s factor: where the std is far below the noise, a row tells little."""
        if not (noise := (aims.noise / aims.widening)[own]).all():
            return np.zeros(len(mean)), np.zeros(mean.shape), np.zeros(mean.shape)
        s, weight = std[:, own], _TRUST_IN_THE_NOISE / len(own)
        total = np.sqrt(s * s + noise)
        share = s * s / (total * (total + np.sqrt(noise)))
        slope = np.sqrt(noise) * s / (total**3 * share)
        return _among(own, mean.shape, weight * np.log(share).sum(axis=1), 0 * s, weight * slope)

    if len(own) > 1:
        boxes = Boxes.of(*pareto.boxes(front, aims.limit(front), aims.scales[own]))
    parts = [single if len(own) == 1 else volume, learnt]
    return [_unwidened(aims, _total(*parts, *[aims.feasibility] * bool(aims.constrained)))]


def best_mean(aims: Aims, front: Floats, chosen: Floats) -> list[Score]:
    """Return scores of the best mean, in stages with ever harder penalties on the constraints.

    With several objectives, the best mean adds most to the hypervolume of the means `chosen`. The
    rows' `front` gives the reference point.
    """
    own, half = aims.objectives, aims.logs / 2  # A log-normal's mean grows with its variance.

    def single(mean: Floats, std: Floats) -> Sloped:
        weights = -aims.signs / aims.scales * np.ones(mean.shape)
        return (weights * (mean + half * std * std)).sum(axis=1), weights, weights * aims.logs * std

    def volume(mean: Floats, std: Floats) -> Sloped:
        blur = _BLUR * aims.scales * np.ones(mean.shape)
        value, by_mean, _ = _volume(aims, boxes, mean + half * std * std, blur)
        return value, by_mean, by_mean * aims.logs * std

    def penalty(weight: float) -> Score:
        def score(mean: Floats, std: Floats) -> Sloped:
            over = np.maximum(mean + _SURE * std - aims.ends[:, 1], 0) / aims.scales
            under = np.maximum(aims.ends[:, 0] - mean + _SURE * std, 0) / aims.scales
            slope = -2 * weight / aims.scales
            value = -weight * (over * over + under * under).sum(axis=1)
            return value, slope * (over - under), slope * _SURE * (over + under)

        return score

    if len(own) > 1:
        taken = pareto.front(aims.signed(chosen))
        boxes = Boxes.of(*pareto.boxes(taken, aims.limit(front), aims.scales[own]))
    worth = single if len(own) == 1 else volume
    return [_total(worth, penalty(one)) for one in _PENALTIES] if aims.constrained else [worth]


def uncertainty(aims: Aims) -> list[Score]:
    """The log of the variances of the objectives, or of all outputs, each in its own scale."""
    weights = (np.abs(aims.signs) if aims.objectives else 1.0) / aims.scales**2

    def score(mean: Floats, std: Floats) -> Sloped:
        total = (weights * std * std).sum(axis=1)
        return np.log(total), np.zeros(mean.shape), 2 * weights * std / total[:, None]

    return [_total(score, aims.feasibility) if aims.constrained else score]


def _unwidened(aims: Aims, score: Score) -> Score:
    """A fit to few rows is widened by its worst errors, and a search would only wander on that."""
    share = aims.widening**-0.5

    def narrower(mean: Floats, std: Floats) -> Sloped:
        value, by_mean, by_std = score(mean, share * std)
        return value, by_mean, share * by_std

    return narrower


def _volume(aims: Aims, boxes: Boxes, mean: Floats, std: Floats) -> Sloped:
    own, signs = aims.objectives, aims.signs[aims.objectives]
    value, by_mean, by_std = boxes.log_improvement(signs * mean[:, own], std[:, own])
    return _among(own, mean.shape, value, signs * by_mean, by_std)


def _among(columns: list[int], shape: tuple[int, ...], value: Floats, *slopes: Floats) -> Sloped:
    """With slopes of 0 for the other outputs."""
    if len(columns) == shape[1]:
        return value, slopes[0], slopes[1]
    both = np.zeros((2, *shape))
    both[:, :, columns] = slopes
    return value, both[0], both[1]


def _total(*parts: Score) -> Score:
    def add(a: Sloped, b: Sloped) -> Sloped:
        return a[0] + b[0], a[1] + b[1], a[2] + b[2]

    return lambda mean, std: reduce(add, (part(mean, std) for part in parts))
