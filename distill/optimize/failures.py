"""Learns where runs fail, with a probit GP classifier that is fitted at each suggestion."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from distill.backends.ops import Floats
from distill.domain.domain import Domain
from distill.gp.rows import Rows
from distill.likelihoods.bernoulli import Bernoulli
from distill.optimize import gaussian
from distill.optimize.history import History
from distill.optimize.latent import LatentMoments
from distill.optimize.quick_fit import LogNormalPrior, QuickFit, default_fit, evenly, quick_fit
from distill.teachers.measurements import Measurements, Sites
from distill.teachers.propagation import Noise, joint_of, propagate

# The probit's noise is 1. So with the first variance, runs fail in a region with a sharp edge, and
# with the second, largely by chance. A fit would not get from one to the other, so both are tried.
_VARIANCES = (1_000.0, 3.0)
_SPREAD = 1.0  # The log variance then has this prior std.
_NO_NOISE = LogNormalPrior(1.0, 1.0)  # Every site states its noise, so this prior is idle.
# The classifier is conditioned on at most the first number of runs, and fitted on the second.
_RUNS, _FITTED_RUNS = 384, 128
# An acquisition function is weighed by a power of the probability of success. Each failure among
# the latest runs doubles it, up to a limit. A fixed power would either stop all exploration, or go
# on failing once every remaining gain lies just beyond the edge of a failing region.
_LEAST_POWER, _MOST_POWER, _LATEST_RUNS = 3.0, 48.0, 8
_PENALTY = 1e4  # This makes a shortfall of 1% cost a whole prior std of the objective.


@dataclass(frozen=True, eq=False)
class Success:
    """The posterior of f, where a run at a transformed point succeeds with `Phi(f)`.

    Attributes:
        outcomes: for each run in turn, 1 if it failed, and otherwise 0.
    """

    latent: LatentMoments
    outcomes: Floats

    @classmethod
    def of(cls, history: History, domain: Domain) -> Self | None:
        """Fit the classifier by expectation propagation, or return None if no run has failed."""
        if not len(history.failed):
            return None
        z, space = np.vstack([history.passed, history.failed]), domain.transformed
        passed = (np.arange(len(z)) < len(history.passed)).astype(np.float64)
        runs = Measurements.of(Rows(z, passed, np.ones(len(z))), Bernoulli())
        few = runs[evenly(len(z), _FITTED_RUNS)]
        tried = {v: _sites(few, default_fit(space, v), Sites.of(few)) for v in _VARIANCES}
        variance = max(tried, key=lambda v: _held_out(few, tried[v]))
        sites = tried[variance]
        rows = Rows(few.x, sites.y, sites.noise)
        fit = quick_fit(rows, space, LogNormalPrior(variance, _SPREAD), _NO_NOISE)
        runs = runs[evenly(len(z), _RUNS)]
        sites = _sites(runs, fit, sites if len(runs) == len(few) else Sites.of(runs))
        posterior = fit.posterior(Rows(runs.x, sites.y, sites.noise))
        return cls(LatentMoments.on(domain, [posterior]), history.rows.failed)

    def log_probability(self, z: Floats) -> Floats:
        mean, variance = self.latent(z)
        return np.asarray(special.log_ndtr(mean / np.sqrt(1 + variance))[:, 0])

    def with_gradient(self, z: Floats) -> tuple[Floats, Floats]:
        """Return `log_probability`, and its gradient by the point."""
        mean, variance, of_mean, of_variance = self.latent(z, gradient=True)
        std = np.sqrt(1 + variance)
        value, by_mean, by_std = gaussian.log_below(np.zeros(1), -mean, std)
        return value[:, 0], by_std / (2 * std) * of_variance[:, 0] - by_mean * of_mean[:, 0]

    def power(self, taken: Floats) -> float:
        """Return the power for the next point. Those `taken` count by their chance of failing."""
        expected = -np.expm1(self.log_probability(taken[-_LATEST_RUNS:])) if len(taken) else ()
        failures = np.append(self.outcomes, expected)[-_LATEST_RUNS:].sum()
        return float(min(_LEAST_POWER * 2**failures, _MOST_POWER))


def by_power(power: float, log_probability: Floats) -> tuple[Floats, float]:
    """Return the term, and its slope, that a logarithmic acquisition function gains."""
    return power * log_probability, power


def at_least(floor: float, log_probability: Floats) -> tuple[Floats, Floats]:
    """Return a penalty, and its slope, on a log probability that is below `floor`."""
    short = np.maximum(floor - log_probability, 0)
    return -_PENALTY * short * short, 2 * _PENALTY * short


def _sites(runs: Measurements, fit: QuickFit, start: Sites) -> Sites:
    noise = Noise(0.0, np.ones(len(runs)))
    return propagate(joint_of(fit.prior), runs, start, noise, [np.arange(len(runs))])


def _held_out(runs: Measurements, sites: Sites) -> float:
    """Return the summed log probability of each run's outcome, given the other runs."""
    return float(special.log_ndtr(runs.side * sites.mean / np.sqrt(1 + sites.variance)).sum())
