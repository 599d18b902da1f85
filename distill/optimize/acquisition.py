"""The acquisition functions. Each maps k outputs' means and stds, N x k, to a value to maximise.

Every objective is a loss: an output, its negative, or its distance from a target. Each function
also returns its derivatives by the means and by the stds. A list of functions is maximised in
stages, each from the last one's result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special

from distill.backends.ops import Floats
from distill.likelihoods.outputs import Likelihoods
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
# An expected improvement under this share of each objective's scale is next to none. Its logarithm
# falls so steeply there that it would outweigh any chance of failing, so it is flattened.
_SLIGHT_GAIN = 1e-6
_BAND = 2.0  # The band around a level set is this many stds wide on each side, as in Bichon et al.


@dataclass(frozen=True, eq=False)
class Objectives:
    """What is wanted of each of k outputs, on the latent scale.

    Attributes:
        signs, targets, limits: as in `LatentGoal`.
        scales: the prior's std.
        likelihoods: they give the noise variance of a new measurement.
    """

    signs: Floats
    targets: Floats
    limits: Floats
    scales: Floats
    likelihoods: Likelihoods

    @cached_property
    def columns(self) -> list[int]:
        """The positions of the outputs that are minimised, maximised or aimed at a target."""
        return list(np.flatnonzero(self.signs).tolist())

    @cached_property
    def constrained(self) -> list[int]:
        return list(np.flatnonzero(np.isfinite(self.limits).any(axis=1)).tolist())

    @cached_property
    def folded(self) -> NDArray[np.bool_]:
        """For each objective, whether it is the distance from a target."""
        return ~np.isnan(self.targets[self.columns])

    @cached_property
    def log_slight_gain(self) -> float:
        return float(np.log(_SLIGHT_GAIN * self.scales[self.columns]).sum())

    def signed(self, means: Floats) -> Floats:
        """Return the objectives' outputs, negated if maximised, and less any target."""
        return np.asarray(self.signs[self.columns] * (means - self._offsets)[:, self.columns])

    @cached_property
    def _offsets(self) -> Floats:
        return np.nan_to_num(self.targets)

    def losses(self, means: Floats) -> Floats:
        """Return the objectives' values for these means. Lower is better."""
        signed = self.signed(means)
        return np.where(self.folded, np.abs(signed), signed)

    def feasible_values(self, means: Floats) -> Floats:
        """Return `losses` for only the rows whose means meet the constraints."""
        kept = (self.limits[:, 0] <= means) & (means <= self.limits[:, 1])
        return self.losses(means[kept.all(axis=1)])

    def log_feasibility(self, mean: Floats, std: Floats) -> ValueAndGradient:
        """Return the log of the probability that every constraint holds."""
        columns = self.constrained
        low, high = self.limits[columns].T
        value, *gradients = gaussian.log_between(low, high, mean[:, columns], std[:, columns])
        return _scatter(columns, mean.shape, value.sum(axis=1), *gradients)

    def undominated(self, best: Floats, front: Floats, worst: Floats) -> Boxes:
        """Return the region that `best` does not dominate, up to the reference point.

        A constraint on an objective states that point's coordinate. The others are inferred from
        the `front` and the `worst` of the rows.
        """
        scales, stated = self.scales[self.columns], self.losses(self.limits.T).max(axis=0)
        reference = np.where(np.isfinite(stated), stated, pareto.reference(front, worst, scales))
        return Boxes.of(*pareto.boxes(best, reference, scales))


def expected_improvement(objectives: Objectives, front: Floats, worst: Floats) -> Acquisition:
    """Return the log of the expected improvement on `front`, or on its hypervolume.

    `front` is the Pareto front of the feasible rows' means, which unlike measurements allow for
    noise. If it is empty, the function is the log probability of feasibility.
    """
    if not len(front):
        return objectives.log_feasibility
    columns = objectives.columns

    def log_ehvi(mean: Floats, std: Floats) -> ValueAndGradient:
        return _log_ehvi(objectives, boxes, mean, std)

    def log_ei(mean: Floats, std: Floats) -> ValueAndGradient:
        sign = objectives.signs[columns]
        gain = gaussian.log_approach if objectives.folded[0] else gaussian.log_improvement
        value, by_mean, by_std = gain(front.min(), objectives.signed(mean), std[:, columns])
        return _scatter(columns, mean.shape, value[:, 0], sign * by_mean, by_std)

    if len(columns) > 1:
        boxes = objectives.undominated(front, front, worst)
    gain = _flattened(log_ei if len(columns) == 1 else log_ehvi, objectives.log_slight_gain)
    return _total(gain, objectives.log_feasibility) if objectives.constrained else gain


def noise_discount(std: Floats, noise: Floats) -> ValueAndGradient:
    """Return the log of Huang et al.'s factor on EI, and its derivatives by `std` and `noise`.

    It is small where the noise swamps the std. It is 1 if any objective is free of noise, since a
    new point then always tells something. Both arguments have a column for each objective.
    """
    if not noise.all():
        return np.zeros(len(std)), np.zeros(std.shape), np.zeros(std.shape)
    total, weight = np.sqrt(std * std + noise), _NOISE_FACTOR_POWER / std.shape[1]
    factor = std * std / (total * (total + np.sqrt(noise)))
    by_std = weight * np.sqrt(noise) * std / (total**3 * factor)
    return weight * np.log(factor).sum(axis=1), by_std, -by_std * std / (2 * noise)


def best_mean(
    objectives: Objectives, front: Floats, worst: Floats, chosen: Sequence[Floats]
) -> list[Acquisition]:
    """Return the posterior mean as a function to optimise, with ever harder constraint penalties.

    With several objectives, the best mean adds most to the hypervolume of the points already
    `chosen`, given by their means and variances. The rows' `front` and `worst` give the reference
    point.
    """
    weight = objectives.likelihoods.variance_weights  # A log-normal's mean grows with these.

    def single(mean: Floats, std: Floats) -> ValueAndGradient:
        by_mean = -objectives.signs / objectives.scales * np.ones(mean.shape)
        value = (by_mean * (mean + weight * std * std)).sum(axis=1)
        return value, by_mean, 2 * by_mean * weight * std

    def nearest(mean: Floats, std: Floats) -> ValueAndGradient:
        """Minus the expected squared miss, so that a sure hit beats an uncertain one."""
        miss = mean + weight * std * std - np.nan_to_num(objectives.targets)
        slope = -2 * objectives.signs / objectives.scales**2
        value = (slope * (miss * miss + std * std)).sum(axis=1) / 2
        return value, slope * miss, slope * std * (1 + 2 * weight * miss)

    def volume(mean: Floats, std: Floats) -> ValueAndGradient:
        smoothing = _SMOOTHING * objectives.scales * np.ones(mean.shape)
        value, by_mean, _ = _log_ehvi(objectives, boxes, mean + weight * std * std, smoothing)
        return value, by_mean, 2 * by_mean * weight * std

    def penalty(strength: float) -> Acquisition:
        def acquisition(mean: Floats, std: Floats) -> ValueAndGradient:
            over = np.maximum(mean + _SURE * std - objectives.limits[:, 1], 0) / objectives.scales
            under = np.maximum(objectives.limits[:, 0] - mean + _SURE * std, 0) / objectives.scales
            slope = -2 * strength / objectives.scales
            value = -strength * (over * over + under * under).sum(axis=1)
            return value, slope * (over - under), slope * _SURE * (over + under)

        return acquisition

    if len(objectives.columns) > 1:
        taken = pareto.front(objectives.losses(chosen[0] + weight * chosen[1]))
        boxes = objectives.undominated(taken, front, worst)
    of_mean = volume if len(objectives.columns) > 1 else nearest if objectives.folded[0] else single
    if not objectives.constrained:
        return [of_mean]
    return [_total(of_mean, penalty(one)) for one in _PENALTIES]


def uncertainty(objectives: Objectives) -> Acquisition:
    """Return the log of the summed, standardised variances of the objectives or of all outputs.

    An output with a target counts Bichon et al.'s expected feasibility in place of its std. That is
    `E max(2 std - |y - target|, 0)`, which is high only where the output may cross the target.
    """
    columns = objectives.columns or list(range(len(objectives.signs)))
    targets, log_scales = objectives.targets[columns], np.log(objectives.scales[columns])
    aimed = ~np.isnan(targets)

    def acquisition(mean: Floats, std: Floats) -> ValueAndGradient:
        own = std[:, columns]
        logs, by_mean, by_log_std = np.log(own), np.zeros(own.shape), np.ones(own.shape)
        if aimed.any():
            miss, spread = (mean[:, columns] - targets)[:, aimed], own[:, aimed]
            logs[:, aimed], by_mean[:, aimed], _ = gaussian.log_approach(
                _BAND * spread, miss, spread
            )
            by_log_std[:, aimed] -= miss * by_mean[:, aimed]  # It scales with both together.
        logs = 2 * (logs - log_scales)
        total = np.logaddexp.reduce(logs, axis=1)
        shares = 2 * np.exp(logs - total[:, None])
        return _scatter(columns, mean.shape, total, shares * by_mean, shares * by_log_std / own)

    if objectives.constrained:
        return _total(acquisition, objectives.log_feasibility)
    return acquisition


def _log_ehvi(objectives: Objectives, boxes: Boxes, mean: Floats, std: Floats) -> ValueAndGradient:
    columns, signs = objectives.columns, objectives.signs[objectives.columns]
    value, by_mean, by_std = boxes.log_improvement(
        objectives.signed(mean), std[:, columns], objectives.folded
    )
    return _scatter(columns, mean.shape, value, signs * by_mean, by_std)


def _scatter(
    columns: list[int], shape: tuple[int, ...], value: Floats, *gradients: Floats
) -> ValueAndGradient:
    """Place the gradients for these `columns` among zeros for the other outputs."""
    if len(columns) == shape[1]:
        return value, gradients[0], gradients[1]
    both = np.zeros((2, *shape))
    both[:, :, columns] = gradients
    return value, both[0], both[1]


def _flattened(acquisition: Acquisition, floor: float) -> Acquisition:
    """Let a value fall below `floor` only by the logarithm of its shortfall. The order stays."""

    def flattened(mean: Floats, std: Floats) -> ValueAndGradient:
        value, by_mean, by_std = acquisition(mean, std)
        short = 1 + np.maximum(floor - value, 0)[:, None]
        return np.maximum(value, floor) - np.log(short[:, 0]), by_mean / short, by_std / short

    return flattened


def _total(*parts: Acquisition) -> Acquisition:
    def add(a: ValueAndGradient, b: ValueAndGradient) -> ValueAndGradient:
        return a[0] + b[0], a[1] + b[1], a[2] + b[2]

    return lambda mean, std: reduce(add, (part(mean, std) for part in parts))
