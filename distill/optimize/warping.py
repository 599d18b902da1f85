"""Models an objective on a scale that compresses its bad values, for the search alone.

A few very bad values set a GP's variance and lengthscales, and so hide the differences among the
good ones. Where there are such values, a second GP is fitted to the warped results. It replaces the
model's own in the search only if it predicts the better half of the rows better.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.gp.prior import Prior
from distill.gp.rows import Rows
from distill.likelihoods.gaussian import Gaussian
from distill.likelihoods.outputs import Likelihoods
from distill.optimize import pareto
from distill.optimize.history import History
from distill.optimize.problem import Problem, losses_of
from distill.optimize.quick_fit import LogNormalPrior, quick_fit
from distill.pipeline.observations import Observations
from distill.pipeline.state import ModelState
from distill.posterior.kernel import KernelPosterior
from distill.posterior.whitening import whiten_prior
from distill.teachers.diagnostics import FEWEST_ROWS_TO_FIT

_VERY_BAD = 3.0  # A very bad value is this many times farther from the median than the best one is.
_MOST_ROWS = 1_000  # More rows would take too long to factorise at each suggestion.
# These are for the warped values, whose std is 1.
_VARIANCE, _NOISE = LogNormalPrior(1.0, 1.5), LogNormalPrior(1e-3, 2.5)


@dataclass(frozen=True)
class Warp:
    """A rising map that is linear from `low` to `high`, and levels off within `reach` beyond.

    With `c = clip(y, low, high)` and `e = y - c`, it is `c + e / (1 + |e| / reach)`, less `shift`
    and over `scale`. It is bounded, since even the logarithm of a penalty is a cliff.
    """

    low: float
    high: float
    reach: float
    shift: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, y: Floats, front: Floats, sign: float, target: float) -> Self | None:
        """Return the warp for the results `y`, or None if none of them is very bad.

        It keeps the losses of the `front`, and the better half of those behind it.
        """
        losses = np.unique(losses_of(y, sign, target))
        if not len(front) or len(losses := losses[losses >= front.max()]) < FEWEST_ROWS_TO_FIT:
            return None
        median = float(np.median(losses))
        if losses[-1] - median <= _VERY_BAD * (reach := median - float(front.min())):
            return None
        ends = (-np.inf, median) if sign > 0 else (-median, np.inf)
        ends = ends if np.isnan(target) else (target - median, target + median)
        warped = cls(*ends, reach)(y)
        return cls(*ends, reach, float(warped.mean()), float(warped.std()))

    def __call__(self, y: Floats) -> Floats:
        beyond = y - (kept := np.clip(y, self.low, self.high))
        tail = beyond / (1 + np.abs(beyond) / self.reach)
        return np.asarray((kept + tail - self.shift) / self.scale)

    def slope(self, y: Floats) -> Floats:
        beyond = np.abs(y - np.clip(y, self.low, self.high))
        return np.asarray((1 + beyond / self.reach) ** -2 / self.scale)


@dataclass(frozen=True)
class WarpedGP:
    """The posterior of `warp(output)`, and the likelihood of its measurements."""

    warp: Warp
    posterior: KernelPosterior
    likelihood: Gaussian


def warped_gp(state: ModelState, history: History, problem: Problem, i: int) -> WarpedGP | None:
    """Return a better GP for the objective of output group i, if there is one.

    Only a GP that was fitted to a dataset is replaced, since a user who gives a GP means it.
    """
    model, group, goal = state.distillation, state.distillation.groups[i], problem.goal
    j, own, rows = group.columns.start, group.likelihoods[0], history.rows
    if not (goal.signs[j] and group.fits_likelihood) or own.is_censored or len(rows) > _MOST_ROWS:
        return None
    latent = model.to_latent(rows)
    kept = ~np.isnan(latent.y[:, j]) & ~np.isin(history.ids, state.outlier_ids[i])
    rows, latent = rows[kept], latent[kept]
    y, targets = rows.y[:, j], model.likelihoods.inverse_link(NUMPY, goal.targets[None])[0]
    front = _front(rows, model.likelihoods, problem, targets)[:, np.count_nonzero(goal.signs[:j])]
    if (warp := Warp.of(y, front, goal.signs[j], targets[j])) is None:
        return None
    warped = Rows(latent.x, warp(y), rows.noise[:, j] * warp.slope(y) ** 2)
    fit = quick_fit(warped, model.domain.transformed, _VARIANCE, _NOISE)
    plain = Rows(latent.x, latent.y[:, j], latent.noise[:, j])
    ours = _held_out(fit.prior, warped.with_default_noise(fit.noise)) - np.log(warp.scale)
    theirs = _held_out(group.teacher.prior, plain.with_default_noise(own.noise_at(plain.x)))
    is_good = (warp.low <= y) & (y <= warp.high)
    is_good &= losses_of(y, goal.signs[j], targets[j]) >= front.min()
    if (ours - theirs - own.log_jacobian(y))[is_good].sum() <= 0:
        return None
    return WarpedGP(warp, fit.posterior(warped), Gaussian(noise_variance=fit.noise))


def _front(rows: Observations, own: Likelihoods, problem: Problem, targets: Floats) -> Floats:
    """Return the losses of the best feasible rows, among those with the fixed values if any is."""
    goal, y = problem.goal, rows.y
    low, high = own.inverse_link(NUMPY, goal.limits.T)
    limited = np.isfinite(goal.limits)
    misses = (limited[:, 0] & (y < low)) | (limited[:, 1] & (y > high))
    is_rival = ~misses.any(axis=1) & (rows.failed == 0)
    if (has_fixed := problem.space.has_fixed_values(rows.x)).any():
        is_rival &= has_fixed
    losses = losses_of(y[is_rival], goal.signs, targets)[:, goal.signs != 0]
    return pareto.front(losses[~np.isnan(losses).any(axis=1)])


def _held_out(prior: Prior, rows: Rows) -> Floats:
    """Return each row's log density, given the other rows, up to a constant."""
    whitener = whiten_prior(prior, rows.x, rows.noise)[0]
    alpha = whitener @ ((rows.y - prior.means(rows.x)) @ whitener)
    precision = NUMPY.sum_squares(whitener)[:, 0]
    return np.asarray((np.log(precision) - alpha * alpha / precision) / 2)
