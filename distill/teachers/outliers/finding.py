"""Find the outlying rows of a dataset, whose GP is not known yet, and of later observations."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.gp.prior import Prior
from distill.gp.rows import Rows
from distill.posterior.box import Box
from distill.posterior.whitening import whiten_prior
from distill.run import Run
from distill.teachers.base import Teacher
from distill.teachers.fit.search import fit_prior, input_scaling_of, with_noise
from distill.teachers.outliers import screening
from distill.teachers.outliers.screening import Mask, Screen
from distill.teachers.robust_scale import usual_size
from distill.teachers.stand_in import prior_of
from distill.teachers.terrain import Terrain

_FEWEST_ROWS = 8  # Fewer have no usual error for a row to stand out from.

_SAMPLE_ROWS = 800  # As many as a fast fit uses, since there are a dozen fits.
_ROUNDS = 4  # Of fitting and screening, which mostly agree after two.
_FOLLOWED = 0.25  # Of a peak's height. Beside a jump, the error is about half of it.


def among_rows(rows: Rows, box: Box, run: Run) -> Mask:
    """`rows.noise` is NaN where it is to be fitted."""
    # Copies of a row would vouch for each other. Sorting also makes the rows' order irrelevant.
    _, first, copy_of = np.unique(
        np.column_stack([rows.x, rows.y]), axis=0, return_index=True, return_inverse=True
    )
    rows, n = rows[first], len(first)
    if n < _FEWEST_ROWS or not np.ptp(rows.y):
        return np.zeros(len(copy_of), bool)
    quick = replace(run, options=run.options.updated({"effort": "fast"}))
    sample = rows[np.sort(run.rng("screening").permutation(n)[:_SAMPLE_ROWS])]
    best = _Search(sample, box, quick.part(0.0, 0.8)).best()
    out = best.out
    if n > _SAMPLE_ROWS:
        out, prior, scanning = np.zeros(n, bool), best.prior, run.part(0.8, 1.0)
        rows, threshold, done = (
            with_noise(rows, prior, best.noise),
            screening.threshold(best.share, n),
            0,
        )
        steepness = Terrain(box, sample.x, prior, run.rng("anchors")).steepness
        for block in screening.neighbourhoods(rows.x * steepness):
            out[block] = Screen(prior, rows[block]).outliers(threshold)
            scanning.report((done := done + len(block)) / n)
    return out[copy_of.ravel()]


def among_observations(teacher: Teacher, observed: Rows, box: Box, run: Run) -> Mask:
    """Each is judged by the teacher's own data, which are trusted, and by the others."""
    out = np.zeros(len(observed.y), bool)
    if len(out):
        prior = prior_of(teacher, box, run)
        observed = with_noise(observed, prior, teacher.noise_variance)
        trusted = teacher.rows.x if teacher.rows else teacher.support
        threshold = screening.threshold(0.0, len(trusted) + len(out))
        steepness = Terrain(box, trusted, prior, run.rng("anchors")).steepness
        for block in screening.neighbourhoods(observed.x * steepness):
            out[block] = Screen(prior, observed[block], teacher).outliers(threshold)
    return out


@dataclass(frozen=True)
class _Reading:
    """A set of outliers, the GP of the other rows, and minus the log probability of it all."""

    out: Mask
    prior: Prior
    noise: float
    loss: float

    @property
    def share(self) -> float:
        return float(self.out.mean())


class _Search:
    """Fitting and screening in turn. Outliers hide in a GP that was fitted to them."""

    def __init__(self, rows: Rows, box: Box, run: Run) -> None:
        self._rows, self._box, self._run = rows, box, run
        self._readings: dict[bytes, _Reading] = {}

    def best(self) -> _Reading:
        """The likeliest of no outliers at all, and of where two sets of suspects lead."""
        plain = self._reading(np.zeros(len(self._rows.y), bool))
        starts = (self._screen(plain).suspects(), _unlike_their_neighbours(self._rows, self._box))
        best = min([plain, *map(self._settled, starts)], key=lambda reading: reading.loss)
        return self._with_peaks(self._with_blame_moved(best))

    def _with_blame_moved(self, reading: _Reading) -> _Reading:
        """Where rows are few, an outlier that is kept makes those on both sides look wrong."""
        out = reading.out
        beside = self._screen(reading).neighbours(np.flatnonzero(out), ~out, 2)
        culprits = np.bincount(beside.ravel(), minlength=len(out)) > 1
        if not culprits.any():
            return reading
        return min(reading, self._settled(out | culprits), key=lambda reading: reading.loss)

    def _with_peaks(self, reading: _Reading) -> _Reading:
        """Take back neighbouring rows that a GP can follow without a jump: a narrow peak.

        The likelihood prefers to drop one, since it shortens the lengthscale everywhere.
        """
        out, screen, everywhere = reading.out, self._screen(reading), np.ones_like(reading.out)
        rows = np.flatnonzero(out)
        rows = rows[out[screen.neighbours(rows, everywhere, 2)].any(axis=1)]
        if not len(rows):
            return reading
        lone = out.copy()
        lone[rows] = False
        around = np.column_stack([rows, screen.neighbours(rows, ~lone, screening.A_FEATURE)])
        before = np.abs(screen.errors(out))[around].max(axis=1)
        after = np.abs(self._screen(self._reading(lone)).errors(lone))[around].max(axis=1)
        lone[rows] = after > _FOLLOWED * before
        return self._reading(lone)

    def _settled(self, out: Mask) -> _Reading:
        for _ in range(_ROUNDS):
            reading = self._reading(out)
            threshold = screening.threshold(reading.share, len(out))
            out = self._screen(reading).outliers(threshold, out)
            if np.array_equal(out, reading.out) or self._run.out_of_time:
                break
        return self._reading(out)

    def _screen(self, reading: _Reading) -> Screen:
        return Screen(reading.prior, with_noise(self._rows, reading.prior, reading.noise))

    def _reading(self, out: Mask) -> _Reading:
        if out.mean() > screening.MOST_OUTLYING:
            out = np.zeros_like(out)
        if (key := out.tobytes()) not in self._readings:
            step = 1 / (3 * _ROUNDS + 6)
            part = self._run.part(len(self._readings) * step, (len(self._readings) + 1) * step)
            prior, noise, _ = fit_prior(self._rows[~out], self._box, part, validated=False)
            loss = _gaussian_loss(prior, with_noise(self._rows[~out], prior, noise))
            self._readings[key] = _Reading(
                out, prior, noise, loss + _outlier_loss(self._rows.y, out)
            )
        return self._readings[key]


def _unlike_their_neighbours(rows: Rows, box: Box) -> Mask:
    """Suspects that no GP chose. A GP bends to a cluster of outliers, and a median does not."""
    z = rows.x / input_scaling_of(rows.x, box).scale
    count = min(screening.NEIGHBOURS, len(z) // 2)
    around = rows.y[screening.nearest(NUMPY.squared_distance(z, z), count)]
    error = np.abs(rows.y - np.median(around, axis=1))
    least = np.quantile(error, 1 - screening.MOST_OUTLYING, method="higher")
    return np.asarray(error > max(screening.SUSPICIOUS * usual_size(error), least))


def _gaussian_loss(prior: Prior, rows: Rows) -> float:
    whitener = whiten_prior(prior, rows.x, rows.noise)[0]
    white = (rows.y - prior.means(rows.x)) @ whitener
    return float(np.sum(white**2 / 2 - np.log(whitener.diagonal() / math.sqrt(2 * math.pi))))


def _outlier_loss(y: Floats, out: Mask) -> float:
    """For choosing those rows, and for values that are as likely at any order of magnitude."""
    count, distance = int(out.sum()), np.abs(y - np.median(y))
    choice = -special.betaln(count + 1, len(y) - count + 1)
    spread = usual_size(distance) or distance.mean()
    return float(choice + np.log(4 * (distance[out] + spread)).sum())
