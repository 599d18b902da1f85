"""Finds the outlying rows of a dataset, whose GP is not known yet, and of later observations."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.domain.domain import Domain
from distill.gp.prior import Prior
from distill.gp.rows import Rows
from distill.posterior.whitening import whiten_prior
from distill.run import Run
from distill.teachers.base import Teacher
from distill.teachers.fit.search import fill_noise, fit_prior, input_scaling_of
from distill.teachers.geometry import InputGeometry
from distill.teachers.outliers import screening
from distill.teachers.outliers.screening import Mask, Screen
from distill.teachers.robust_scale import robust_std

_FEWEST_ROWS = 8  # Fewer have no usual error for a row to stand out from.

# The search makes a dozen fits, so each uses only as many rows as a fast fit does.
_SAMPLE_ROWS = 800
# Fitting and screening alternate at most this often, and mostly agree after two rounds.
_ROUNDS = 4
# A GP follows a peak if its error falls under this share of the peak's height. Beside a jump, the
# error stays at about half.
_FOLLOWED = 0.25


def among_rows(rows: Rows, domain: Domain, run: Run) -> Mask:
    """Mark the outliers among `rows`, whose noise is NaN where it is to be fitted."""
    # Copies of a row would vouch for each other. Sorting also makes the rows' order irrelevant.
    _, first, copy_of = np.unique(
        np.column_stack([rows.x, rows.y]), axis=0, return_index=True, return_inverse=True
    )
    rows, n = rows[first], len(first)
    if n < _FEWEST_ROWS or not np.ptp(rows.y):
        return np.zeros(len(copy_of), bool)
    quick = replace(run, options=run.options.updated({"effort": "fast"}))
    sample = rows[np.sort(run.rng("screening").permutation(n)[:_SAMPLE_ROWS])]
    best = _Search(sample, domain, quick.part(0.0, 0.8)).best()
    out = best.out
    if n > _SAMPLE_ROWS:
        out, prior, scanning = np.zeros(n, bool), best.prior, run.part(0.8, 1.0)
        rows, threshold, done = (
            fill_noise(rows, prior, best.noise),
            screening.threshold(best.share, n),
            0,
        )
        inverse_lengthscales = InputGeometry(
            domain, sample.x, prior, run.rng("anchors")
        ).inverse_lengthscales
        for block in screening.neighbourhoods(rows.x * inverse_lengthscales):
            out[block] = Screen(prior, rows[block]).outliers(threshold)
            scanning.report((done := done + len(block)) / n)
    return out[copy_of.ravel()]


def among_observations(teacher: Teacher, observed: Rows, domain: Domain, run: Run) -> Mask:
    """Mark the outliers among `observed`, given the teacher's own rows, which are trusted."""
    out = np.zeros(len(observed.y), bool)
    if len(out):
        prior = teacher.prior
        observed = fill_noise(observed, prior, teacher.noise_variance)
        trusted = teacher.rows.x if teacher.rows else teacher.support
        threshold = screening.threshold(0.0, len(trusted) + len(out))
        inverse_lengthscales = InputGeometry(
            domain, trusted, prior, run.rng("anchors")
        ).inverse_lengthscales
        for block in screening.neighbourhoods(observed.x * inverse_lengthscales):
            out[block] = Screen(prior, observed[block], teacher).outliers(threshold)
    return out


@dataclass(frozen=True)
class _Hypothesis:
    """A set of outliers, the GP of the other rows, and minus the log probability of it all."""

    out: Mask
    prior: Prior
    noise: float
    loss: float

    @property
    def share(self) -> float:
        return float(self.out.mean())


class _Search:
    """Alternates fitting and screening, since outliers hide in a GP that was fitted to them."""

    def __init__(self, rows: Rows, domain: Domain, run: Run) -> None:
        self._rows, self._domain, self._run = rows, domain, run
        self._hypotheses: dict[bytes, _Hypothesis] = {}

    def best(self) -> _Hypothesis:
        """Return the likeliest hypothesis: no outliers, or one of two refined sets of suspects."""
        plain = self._hypothesis(np.zeros(len(self._rows.y), bool))
        starts = (
            self._screen(plain).suspects(),
            _unlike_their_neighbours(self._rows, self._domain),
        )
        best = min([plain, *map(self._settled, starts)], key=lambda hypothesis: hypothesis.loss)
        return self._with_peaks(self._with_blame_moved(best))

    def _with_blame_moved(self, hypothesis: _Hypothesis) -> _Hypothesis:
        """Try blaming a kept row between two outliers, since it may make both look wrong."""
        out = hypothesis.out
        beside = self._screen(hypothesis).neighbours(np.flatnonzero(out), ~out, 2)
        culprits = np.bincount(beside.ravel(), minlength=len(out)) > 1
        if not culprits.any():
            return hypothesis
        return min(
            hypothesis, self._settled(out | culprits), key=lambda hypothesis: hypothesis.loss
        )

    def _with_peaks(self, hypothesis: _Hypothesis) -> _Hypothesis:
        """Take back neighbouring rows that a GP can follow without a jump: a narrow peak.

        The likelihood prefers to drop one, since it shortens the lengthscale everywhere.
        """
        out, screen, everywhere = (
            hypothesis.out,
            self._screen(hypothesis),
            np.ones_like(hypothesis.out),
        )
        rows = np.flatnonzero(out)
        rows = rows[out[screen.neighbours(rows, everywhere, 2)].any(axis=1)]
        if not len(rows):
            return hypothesis
        lone = out.copy()
        lone[rows] = False
        around = np.column_stack([rows, screen.neighbours(rows, ~lone, screening.A_FEATURE)])
        before = np.abs(screen.errors(out))[around].max(axis=1)
        after = np.abs(self._screen(self._hypothesis(lone)).errors(lone))[around].max(axis=1)
        lone[rows] = after > _FOLLOWED * before
        return self._hypothesis(lone)

    def _settled(self, out: Mask) -> _Hypothesis:
        for _ in range(_ROUNDS):
            hypothesis = self._hypothesis(out)
            threshold = screening.threshold(hypothesis.share, len(out))
            out = self._screen(hypothesis).outliers(threshold, out)
            if np.array_equal(out, hypothesis.out) or self._run.out_of_time:
                break
        return self._hypothesis(out)

    def _screen(self, hypothesis: _Hypothesis) -> Screen:
        return Screen(hypothesis.prior, fill_noise(self._rows, hypothesis.prior, hypothesis.noise))

    def _hypothesis(self, out: Mask) -> _Hypothesis:
        if out.mean() > screening.MOST_OUTLYING:
            out = np.zeros_like(out)
        if (key := out.tobytes()) not in self._hypotheses:
            step = 1 / (3 * _ROUNDS + 6)
            part = self._run.part(len(self._hypotheses) * step, (len(self._hypotheses) + 1) * step)
            prior, noise, _ = fit_prior(self._rows[~out], self._domain, part, validated=False)
            loss = _gaussian_loss(prior, fill_noise(self._rows[~out], prior, noise))
            self._hypotheses[key] = _Hypothesis(
                out, prior, noise, loss + _outlier_loss(self._rows.y, out)
            )
        return self._hypotheses[key]


def _unlike_their_neighbours(rows: Rows, domain: Domain) -> Mask:
    """Mark suspects by a running median, since a GP bends to a cluster of outliers."""
    z = rows.x / input_scaling_of(rows.x, domain).scale
    count = min(screening.NEIGHBOURS, len(z) // 2)
    around = rows.y[screening.nearest(NUMPY.squared_distance(z, z), count)]
    error = np.abs(rows.y - np.median(around, axis=1))
    least = np.quantile(error, 1 - screening.MOST_OUTLYING, method="higher")
    return np.asarray(error > max(screening.SUSPICIOUS * robust_std(error), least))


def _gaussian_loss(prior: Prior, rows: Rows) -> float:
    whitener = whiten_prior(prior, rows.x, rows.noise)[0]
    white = (rows.y - prior.means(rows.x)) @ whitener
    return float(np.sum(white**2 / 2 - np.log(whitener.diagonal() / math.sqrt(2 * math.pi))))


def _outlier_loss(y: Floats, out: Mask) -> float:
    """Return minus the log probability of choosing those rows, and of their heavy-tailed values."""
    count, distance = int(out.sum()), np.abs(y - np.median(y))
    choice = -special.betaln(count + 1, len(y) - count + 1)
    spread = robust_std(distance) or distance.mean()
    return float(choice + np.log(4 * (distance[out] + spread)).sum())
