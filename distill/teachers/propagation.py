"""Finds the Gaussian sites that stand for censored, heavy-tailed and outlying measurements.

The GP is held fixed. Each site is set from its cavity, and all are updated in parallel until they
settle. Many rows are split into blocks of neighbours, so that the time is linear in their number.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.gp.prior import Prior
from distill.likelihoods.base import is_as_predicted
from distill.posterior.whitening import whiten
from distill.teachers import outliers
from distill.teachers.measurements import Indices, Mask, Measurements, Sites

# A block has at most the first number of rows. In large tables it shrinks, down to the second, to
# keep all blocks' matrices to about the third number of values.
_LARGEST_BLOCK, _SMALLEST_BLOCK, _VALUES = 1_500, 400, 2e7
_ITERATIONS = 40
_DAMPING = 0.5  # Parallel updates of correlated sites would otherwise overshoot.
_SETTLED = 0.02  # Sites have settled once none would move its row's posterior by this many stds.
_ROUNDS_OF_OUTLIERS = 12  # The search for outliers mostly agrees with itself after three rounds.
# An outlier makes other rows look wrong too, so a round sets aside only the rows whose error is at
# least this share of the worst.
_SHARE_OF_THE_WORST = 1 / 3
_WEAKEST = 1e4  # A site's variance is at most this many times the prior's, which keeps its digits.

Joint: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]
# The search for outliers may be off, or doubt the GP's own variance, or take it at its word.
Search: TypeAlias = Literal["off", "cautious", "eager"]


@dataclass(frozen=True)
class Noise:
    """The fitted noise: its variance is `level` times each row's `profile`, with these tails."""

    level: float
    profile: Floats
    dof: float | None = None

    def __getitem__(self, rows: Indices) -> "Noise":
        return replace(self, profile=self.profile[rows])

    def of(self, data: Measurements) -> Floats:
        """Return each measurement's noise variance, whether stated or fitted."""
        return np.where(np.isnan(data.noise), self.level * self.profile, data.noise)


def joint_of(prior: Prior) -> Joint:
    """Return the function that gives the prior's mean and covariance at N points."""

    def joint(x: Floats) -> tuple[Floats, Floats]:
        z = prior.scale_inputs(NUMPY, x)
        return prior.means(x), prior.covariance(NUMPY, z, z)

    return joint


def neighbourhoods(coordinates: Floats) -> list[Indices]:
    """Split the rows into blocks of nearby ones."""
    n = len(coordinates)
    size = int(np.clip(_VALUES / max(n, 1), _SMALLEST_BLOCK, _LARGEST_BLOCK))
    if n <= size:
        return [np.arange(n)]
    order = KDTree(coordinates, leafsize=size).indices
    return np.array_split(order, 2 ** math.ceil(math.log2(n / size)))


def propagate(
    joint: Joint,
    data: Measurements,
    sites: Sites,
    noise: Noise,
    blocks: list[Indices],
    search: Search = "off",
) -> Sites:
    """Update the `sites` of the rows in `blocks`, under the GP whose moments `joint` gives."""

    def parts() -> Iterator[Sites]:
        for rows in blocks:
            block = _Block(data[rows], *joint(data.x[rows]), noise[rows], len(data))
            yield block.settle(sites[rows], search)

    return sites.updated(np.concatenate(blocks), list(parts()))


@dataclass(frozen=True)
class _Block:
    """Some neighbouring rows of the `total` rows, with the GP's `mean` and `covariance` at them."""

    data: Measurements
    mean: Floats
    covariance: Floats
    noise: Noise
    total: int

    def settle(self, sites: Sites, search: Search) -> Sites:
        is_censored = self.data.side != 0
        has_profile = np.isnan(self.data.noise) & ~is_censored
        weights = np.where(has_profile, self.noise.profile, sites.weights)
        sites = self._with_cavities(replace(sites, weights=weights))
        restored = np.zeros(len(weights), bool)  # A row that was taken back stays, or it may cycle.
        for _ in range(_ROUNDS_OF_OUTLIERS if search != "off" else 0):
            screened = self._screened(sites, restored, search)
            restored |= sites.outlying & ~screened.outlying
            if np.array_equal(screened.outlying, sites.outlying):
                sites = screened
                break
            sites = self._with_cavities(screened)
        for _ in range(_ITERATIONS if is_censored.any() else 0):
            sites, change = self._matched(sites)
            sites = self._with_cavities(sites)
            if change < _SETTLED:
                break
        if self.noise.dof:
            sites = self._with_cavities(self._reweighted(sites, self.noise.dof))
        return sites

    def _variances(self, sites: Sites) -> Floats:
        return sites.noise + self.noise.level * sites.weights

    def _with_cavities(self, sites: Sites) -> Sites:
        """Predict each row from the other rows that are not outlying."""
        kept, out = ~sites.outlying, sites.outlying
        own = self.covariance[np.ix_(kept, kept)] if out.any() else self.covariance
        prior, mean = self.covariance.diagonal(), self.mean.copy()
        whitener, used = whiten(own.copy, self._variances(sites)[kept])
        white = (sites.y - self.mean)[kept] @ whitener
        precision = NUMPY.sum_squares(whitener)[:, 0]
        phi = self.covariance[np.ix_(out, kept)] @ whitener
        variance = np.empty(len(mean))
        mean[kept], variance[kept] = (
            sites.y[kept] - whitener @ white / precision,
            1 / precision - used,
        )
        mean[out] += phi @ white
        variance[out] = prior[out] - NUMPY.sum_squares(phi)[:, 0]
        return replace(sites, mean=mean, variance=np.maximum(variance, 1e-12 * prior + 1e-300))

    def _matched(self, sites: Sites) -> tuple[Sites, float]:
        """Take a step of expectation propagation for the censored rows, and say how large it was.

        A site is set so that, with its cavity, it has the moments of the cavity times the
        probability of the measurement.
        """
        rows = np.flatnonzero(self.data.side)
        side, limit = self.data.side[rows], self.data.y[rows]
        mean, variance = sites.mean[rows], sites.variance[rows]
        total = variance + self.noise.of(self.data)[rows]
        z = np.minimum(side * (mean - limit) / np.sqrt(total), 8.0)
        hazard = math.sqrt(2 / math.pi) / special.erfcx(-z / math.sqrt(2))
        shrinkage = np.clip(hazard * (hazard + z), 1e-300, 1.0)
        y = mean + side * np.sqrt(total) * hazard / shrinkage
        weakest = _WEAKEST * (self.covariance.diagonal()[rows] + total)
        new = 1 / np.clip(total / shrinkage - variance, 1e-12 * total, weakest)
        old = 1 / np.clip(self._variances(sites)[rows], 1e-12 * total, weakest)
        # Damping is of each site's weight against its cavity, which is bounded, unlike a precision.
        gain, before = (variance * p / (1 + variance * p) for p in (new, old))
        shift, shifted = gain * (y - mean), before * (sites.y[rows] - mean)
        change = np.abs(shift - shifted) / np.sqrt(total) + np.abs(gain - before) * variance / total
        gain, shift = (b + _DAMPING * (a - b) for a, b in ((gain, before), (shift, shifted)))
        values, noise, weights = sites.y.copy(), sites.noise.copy(), sites.weights.copy()
        values[rows], noise[rows], weights[rows] = mean + shift / gain, variance * (1 / gain - 1), 0
        return replace(sites, y=values, noise=noise, weights=weights), float(change.max())

    def _reweighted(self, sites: Sites, dof: float) -> Sites:
        """Raise the noise of the rows in the tails, by the scale that Student's t expects there."""
        squared = (self.data.y - sites.mean) ** 2 / (sites.variance + self.noise.of(self.data))
        scale = np.maximum((dof - 2 + squared) / (dof + 1), 1.0)
        exempt = self.data.trusted | sites.corroborated
        return replace(sites, weights=sites.weights * np.where(exempt, 1.0, scale))

    def _screened(self, sites: Sites, restored: Mask, search: Search) -> Sites:
        """Take back the outliers that are explained now, and set aside the worst other rows."""
        data, noise = self.data, self.noise.of(self.data)
        error = data.y - sites.mean
        error[is_as_predicted(data.side, error)] = 0.0
        z = error / np.sqrt(sites.variance + noise)
        size, eligible = np.abs(z), ~data.trusted & (data.side == 0)
        if search == "cautious":
            spread = float(data.y[~sites.outlying].var())
            size = size / outliers.doubt(sites.variance, noise, spread)
            eligible &= data.noise != 0
        found = round(self.total * float(sites.outlying.mean()))
        limit = outliers.threshold(found, self.total, self.noise.dof)
        rows = np.flatnonzero(eligible & (size > limit))
        outlying, real = np.zeros(len(z), bool), np.zeros(len(z), bool)
        if len(rows):
            distance = self.covariance.diagonal() - 2 * self.covariance[rows]
            distance[range(len(rows)), rows] = np.inf
            nearest = np.argsort(distance, axis=1)[:, : min(outliers.NEIGHBOURS, len(z) - 1)]
            chance = found**2 / self.total
            real[rows] = outliers.corroborated(rows, distance, data.y, error, z, chance)
            # Only once a row is set aside do its neighbours' errors show their own scale.
            scale = np.where(sites.outlying[rows], outliers.local_scale(z, nearest), 1.0)
            outlying[rows] = ~real[rows] & (size[rows] > limit * scale) & ~restored[rows]
            # A new outlier must be the worst around, since it makes its neighbours look wrong too.
            kept = np.where(sites.outlying, 0.0, np.abs(z))
            worst = np.maximum(
                kept[nearest[:, :4]].max(axis=1),
                _SHARE_OF_THE_WORST * kept[outlying].max(initial=0),
            )
            outlying[rows] &= sites.outlying[rows] | (kept[rows] >= worst)
        # Two neighbours that are both out cannot be judged, so the likelier one returns first.
        if (returning := sites.outlying & ~outlying).any():
            outlying |= returning & (size > max(size[returning].min(), limit / 3))
        if outlying.mean() > outliers.MOST_OUTLYING:
            outlying = sites.outlying & outlying
        return replace(sites, outlying=outlying, corroborated=real)
