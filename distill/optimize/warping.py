"""Models an objective on a scale that compresses its bad values, for the search alone.

A few very bad values set a GP's variance and lengthscales, and so hide the differences among the
good ones. Where there are such values, a second GP is fitted to the warped results. It replaces the
model's own in the search only if it predicts the better half of the rows better.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.gp.prior import Prior
from distill.gp.rows import Rows
from distill.likelihoods.gaussian import Gaussian
from distill.likelihoods.outputs import Likelihoods
from distill.optimize import pareto
from distill.optimize.history import History
from distill.optimize.problem import LatentGoal, losses_of
from distill.optimize.quick_fit import LogNormalPrior, quick_fit
from distill.pipeline.observations import Observations
from distill.pipeline.state import ModelState
from distill.posterior.kernel import KernelPosterior
from distill.posterior.whitening import whiten_prior
from distill.teachers.diagnostics import FEWEST_ROWS_TO_FIT

_VERY_BAD = 3.0  # A very bad value is this many times farther from the median than the best one is.
# The best design should agree with `predict`, unless the model is this many nats a row worse.
_CLEARLY = 1.0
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


def warped_gp(
    state: ModelState,
    history: History,
    goal: LatentGoal,
    i: int,
    *,
    rivals: NDArray[np.bool_] | None = None,
    is_final: bool,
) -> WarpedGP | None:
    """Return a better GP for the objective of output group i, if there is one.

    Only a GP that was fitted to a dataset is replaced, since a user who gives a GP means it. One
    with a window stays too, since its old rows no longer hold.

    Args:
        rivals: the rows that a suggestion has to beat, if not all.
        is_final: whether it is to name the best design, and so must be clearly better.
    """
    model, group = state.distillation, state.distillation.groups[i]
    j, own, rows = group.columns.start, group.likelihoods[0], history.rows
    is_replaceable = group.fits_likelihood and not (own.is_censored or model.options.window)
    if not (goal.signs[j] and is_replaceable) or len(rows) > _MOST_ROWS:
        return None
    latent = model.to_latent(rows)
    kept = ~np.isnan(latent.y[:, j]) & ~np.isin(history.ids, state.outlier_ids[i])
    rivals = kept if rivals is None or not rivals.any() else kept & rivals
    front = _front(rows[rivals], model.likelihoods, goal)[:, np.count_nonzero(goal.signs[:j])]
    rows, latent = rows[kept], latent[kept]
    y, target = rows.y[:, j], float(own.inverse_link(NUMPY, goal.targets[j]))
    if (warp := Warp.of(y, front, goal.signs[j], target)) is None:
        return None
    warped = Rows(latent.x, warp(y), rows.noise[:, j] * warp.slope(y) ** 2)
    fit = quick_fit(warped, model.domain.transformed, _VARIANCE, _NOISE)
    plain = Rows(latent.x, latent.y[:, j], latent.noise[:, j])
    ours = _held_out(fit.prior, warped.with_default_noise(fit.noise)) - np.log(warp.scale)
    theirs = _held_out(group.teacher.prior, plain.with_default_noise(own.noise_at(plain.x)))
    is_good = (warp.low <= y) & (y <= warp.high)
    is_good &= losses_of(y, goal.signs[j], target) >= front.min()
    if (ours - theirs - own.log_jacobian(y))[is_good].mean() <= _CLEARLY * is_final:
        return None
    return WarpedGP(warp, fit.posterior(warped), Gaussian(noise_variance=fit.noise))


def _front(rows: Observations, own: Likelihoods, goal: LatentGoal) -> Floats:
    """Return the measured losses of the best feasible rows, in the user's units."""
    low, high, targets = own.inverse_link(NUMPY, np.vstack([goal.limits.T, goal.targets]))
    limited = np.isfinite(goal.limits)
    misses = (limited[:, 0] & (rows.y < low)) | (limited[:, 1] & (rows.y > high))
    losses = losses_of(rows.y, goal.signs, targets)[:, goal.signs != 0]
    return pareto.front(losses[~(misses.any(1) | np.isnan(losses).any(1) | (rows.failed > 0))])


def _held_out(prior: Prior, rows: Rows) -> Floats:
    """Return each row's log density, given the other rows, up to a constant."""
    whitener = whiten_prior(prior, rows.x, rows.noise)[0]
    alpha = whitener @ ((rows.y - prior.means(rows.x)) @ whitener)
    precision = NUMPY.sum_squares(whitener)[:, 0]
    return np.asarray((np.log(precision) - alpha * alpha / precision) / 2)
