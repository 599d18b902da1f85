"""Marks the rows that are outliers under a given GP, by how well the other rows predict each."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special
from scipy.spatial import KDTree

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.gp.prior import Prior
from distill.gp.rows import Rows
from distill.posterior.whitening import whiten
from distill.teachers.base import Teacher
from distill.teachers.robust_scale import gaussian_scale, robust_std

Mask: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]

MOST_OUTLYING = 0.25  # Beyond this share of the rows, which rows are the exception is a guess.
NEIGHBOURS = 32  # The errors of this many neighbours give a local scale to about a fifth.
A_FEATURE = 12  # If this many neighbours agree with a row, it shows a real feature of the function.
SUSPICIOUS = 3.0  # A row that is off by this many standard deviations is a suspect.

_FALSE_DISCOVERIES = 0.01  # The share of the rows named that may be named by chance.
_FEWEST_FOR_A_SCALE = 8  # The median error of fewer rows means nothing.
_ADJACENT = 4  # One of the neighbours that agree must be among this many nearest rows.
# The neighbours' errors often reach this multiple of the std even where the noise is even.
_CHANCE_SCALE = 1.2
# Where the rows are too sparse to settle the function, its tails are heavier than its GP's, so
# the latent variance counts up to this many more times.
_DOUBT = 3.0
_BLOCK_ROWS = 400  # This many rows are screened together, in a factorisation of a few milliseconds.
# Residuals are clipped at this many stds, so a wild value costs the others no precision.
_FARTHEST = 1e3


class _Surprise(NamedTuple):
    """For each row, its error when predicted from the other kept rows, and that one's variance."""

    error: Floats
    variance: Floats

    @property
    def size(self) -> Floats:
        return np.asarray(np.abs(self.error) / np.sqrt(self.variance))


class Screen:
    """Screens as many rows as can be factorised, under a prior or a `teacher`'s posterior."""

    def __init__(self, prior: Prior, rows: Rows, teacher: Teacher | None = None) -> None:
        z = prior.scale_inputs(NUMPY, rows.x)
        self._y, self._similarity = rows.y, prior.covariance(NUMPY, z, z)
        mean, covariance = prior.means(rows.x), self._similarity
        if teacher is not None:
            mean, covariance = (part[0] for part in teacher.joint(rows.x[None]))
        whitener, self._noise = whiten(covariance.copy, rows.noise, self._similarity.diagonal())
        reach = _FARTHEST * np.sqrt(self._similarity.diagonal() + self._noise)
        self._precision = whitener @ whitener.T
        self._pull = self._precision @ np.clip(rows.y - mean, -reach, reach)

    def suspects(self) -> Mask:
        """Mark suspects against the median error, since outliers have inflated the GP's noise."""
        return self._without_the_worst(np.zeros(len(self._y), bool), SUSPICIOUS, least_scale=0.0)

    def outliers(self, threshold: float, suspects: Mask | None = None) -> Mask:
        """Leave out the worst rows one by one, then take back those that can be explained."""
        out = np.zeros(len(self._y), bool) if suspects is None else suspects.copy()
        out = self._without_the_worst(out, threshold, least_scale=1.0)
        while out.any():
            rows = np.flatnonzero(out)
            sizes = self._among_neighbours(rows, out)
            if sizes.min() > threshold:
                break
            out[rows[sizes.argmin()]] = False
        return out

    def errors(self, out: Mask) -> Floats:
        """Return the error of predicting each row from the others that are not `out`."""
        return self._surprise(out).error

    def neighbours(self, rows: Indices, among: Mask, count: int) -> Indices:
        """Return, for each of `rows`, the nearest others by the kernel's distance, in no order."""
        distance = self._similarity.diagonal() - 2 * self._similarity[rows]
        distance[np.arange(len(rows)), rows] = np.inf
        others = np.flatnonzero(among)
        most = len(others) - int(among[rows].any())
        return others[nearest(distance[:, others], min(count, most))]

    def _without_the_worst(self, out: Mask, threshold: float, least_scale: float) -> Mask:
        """Leave out the worst rows singly, since an outlier makes its neighbours look wrong."""
        most = min(max(MOST_OUTLYING * len(out), _FEWEST_FOR_A_SCALE), len(out))
        while out.sum() < most:
            size = np.where(out, 0.0, self._surprise(out).size)
            scale = robust_std(size[~out]) if (~out).sum() >= _FEWEST_FOR_A_SCALE else 1.0
            if size.max() <= threshold * max(scale, least_scale):
                break
            out[size.argmax()] = True
        return out

    def _among_neighbours(self, rows: Indices, out: Mask) -> Floats:
        """Return the standardised errors of left-out rows, relative to their neighbours' errors.

        Where the noise is larger or the function rougher than elsewhere, all rows have large
        errors.
        """
        surprise, scale = self._surprise(out), np.ones(len(rows))
        if (~out).sum() >= _FEWEST_FOR_A_SCALE:
            kept = surprise.size[self.neighbours(rows, ~out, NEIGHBOURS)]
            # A noisy stretch that was left out whole has no kept neighbour to show its scatter.
            both = surprise.size[self.neighbours(rows, np.ones_like(out), NEIGHBOURS)]
            scale = (
                np.maximum(gaussian_scale(kept, 0.75), gaussian_scale(both, 0.5)) / _CHANCE_SCALE
            )
        error, latent = np.abs(surprise.error[rows]), (surprise.variance - self._noise).clip(0)
        doubt = _DOUBT * np.median(latent / surprise.variance)
        doubted = surprise.variance[rows] + doubt * latent[rows]
        real = self._agreeing(rows, error, NEIGHBOURS) >= A_FEATURE
        real &= self._agreeing(rows, error, _ADJACENT) > 0
        return np.where(real, 0.0, error / np.sqrt(doubted) / scale.clip(1.0))

    def _agreeing(self, rows: Indices, error: Floats, count: int) -> Indices:
        """Count each row's neighbours whose values are closer to it than its prediction is."""
        values = self._y[self.neighbours(rows, np.ones(len(self._y), bool), count)]
        return np.asarray((np.abs(values - self._y[rows, None]) < error[:, None] / 3).sum(axis=1))

    def _surprise(self, out: Mask) -> _Surprise:
        """With `P` the precision of all rows, that of the kept ones is a Schur complement."""
        cross = self._precision[out]
        covariance = np.linalg.inv(cross[:, out])
        missed = covariance @ self._pull[out]
        own = self._precision.diagonal()
        precision = np.maximum(own - np.einsum("ij,ij->j", covariance @ cross, cross), 1e-12 * own)
        error = (self._pull - missed @ cross) / precision
        error[out], precision[out] = missed, 1 / np.abs(covariance.diagonal())
        return _Surprise(error, 1 / precision)


def threshold(share: float, rows: int) -> float:
    """Return the limit, in stds, that keeps false discoveries to 1% if `share` of all are outliers.

    That is Benjamini and Hochberg's rule. The tails are Student's, as the noise is an estimate.
    """
    return float(-special.stdtrit(rows / 2, _FALSE_DISCOVERIES * max(share, 1 / rows) / 2))


def nearest(distance: Floats, count: int) -> Indices:
    """Return the columns of each row's `count` smallest distances, in no order."""
    return np.argpartition(distance, count - 1, axis=1)[:, :count]


def neighbourhoods(coordinates: Floats) -> Iterator[Indices]:
    """Split the rows into blocks of nearby ones, so that screening takes linear time."""
    order = KDTree(coordinates, leafsize=_BLOCK_ROWS).indices
    halvings = max(int(np.ceil(np.log2(len(order) / _BLOCK_ROWS))), 0)
    yield from np.array_split(order, 2**halvings)
