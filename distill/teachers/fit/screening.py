"""Finds outliers together with a fit, since they hide in a GP that was fitted to them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from distill.domain.domain import Domain
from distill.gp.rows import Rows
from distill.run import Run
from distill.teachers.fit import search
from distill.teachers.fit.search import Fit
from distill.teachers.fit.standardise import WeightedRows
from distill.teachers.measurements import Mask, Measurements, Sites
from distill.teachers.propagation import Noise, Search, joint_of, propagate
from distill.teachers.robust_scale import robust_std

FEWEST_ROWS = 6  # Fewer have no usual error for a row to stand out from.
_SUSPICIOUS = 3.0  # A row is a suspect if its error is this many times the usual one.
_NOTABLE, _FEW_ROWS = 2.0, 50  # Among fewer rows, the worst is a suspect from this many stds on.
_ROWS_PER_SUSPECT = 8
_ROUNDS = 3  # Fitting and screening alternate at most this often, and mostly agree at once.
_ROUNDS_IF_CENSORED = 4
_TABLES_WITH_AN_OUTLIER = 0.1  # This share of tables is expected to have one.
_ORDERS_OF_SIZE = 10.0  # This is the range of a gross error's natural logarithm, times two signs.


def fit_rows(data: Measurements, sites: Sites) -> WeightedRows:
    """Return the sites of the rows that are not outlying, as a fit takes them."""
    return WeightedRows(Rows(data.x, sites.y, sites.noise), sites.weights)[~sites.outlying]


def rough_model(data: Measurements, domain: Domain, mode: Search, run: Run) -> tuple[Fit, Sites]:
    """Fit a rough GP to a few hundred rows, with their outliers set aside and censoring allowed."""

    def fit(sites: Sites) -> Fit:
        return search.rough_fit(fit_rows(data, sites), domain, run)

    sites = Sites.of(data)
    found = fit(sites)
    for _ in range(_ROUNDS_IF_CENSORED if data.side.any() else 0):
        found = fit(sites := _propagated(found, data, sites, "off"))
    return screen(found, data, sites, fit, mode)


def screen(
    found: Fit, data: Measurements, sites: Sites, fit: Callable[[Sites], Fit], mode: Search
) -> tuple[Fit, Sites]:
    """Fit again without the rows that `found` predicts worst, and see which of them stay out.

    Returns `found` itself if the outliers are those that it was fitted without.
    """
    if mode == "off" or len(data) < FEWEST_ROWS:
        return found, sites
    sites = _propagated(found, data, sites, "off")
    if not (suspects := _suspects(found, data, sites)).any():
        return found, sites
    trial = replace(sites, outlying=sites.outlying | suspects)
    for _ in range(_ROUNDS):
        if not np.ptp(trial.y[~trial.outlying]):  # Equal rows have no scale to judge by.
            break
        without, other = trial.outlying, fit(trial)
        trial = _propagated(other, data, trial, mode)
        if np.array_equal(trial.outlying, sites.outlying):
            break
        if np.array_equal(trial.outlying, without):
            # A GP that was fitted without a row may wrongly rule it out, so the evidence decides.
            if loss_with_outliers(other, data, trial) < loss_with_outliers(found, data, sites):
                return other, trial
            break
    return found, sites


def loss_with_outliers(fit: Fit, data: Measurements, sites: Sites) -> float:
    """Add to a fit's loss minus the log probability of the outliers that it left out.

    A gross error is as likely to be of any order of size, over a few decades and either sign.
    """
    errors = np.abs(data.y - sites.mean)[sites.outlying]
    odds = len(data) / (_TABLES_WITH_AN_OUTLIER + np.arange(len(errors)))
    return float(fit.loss + np.log(odds * _ORDERS_OF_SIZE * errors).sum())


def _propagated(fit: Fit, data: Measurements, sites: Sites, mode: Search) -> Sites:
    noise = Noise(fit.noise, np.ones(len(data)))
    return propagate(joint_of(fit.prior), data, sites, noise, [np.arange(len(data))], mode)


def _suspects(fit: Fit, data: Measurements, sites: Sites) -> Mask:
    """Mark the rows that stand out most, against their predictions or against all other values."""
    eligible = ~data.trusted & (data.side == 0) & ~sites.outlying
    noise = Noise(fit.noise, np.ones(len(data))).of(data)
    most, suspects = max(len(data) // _ROWS_PER_SUSPECT, 1), np.zeros(len(data), bool)
    errors = (sites.y - sites.mean) / np.sqrt(sites.variance + noise)
    for size, count in ((np.abs(errors), most), (np.abs(sites.y - np.median(sites.y)), 1)):
        worst = np.argsort(-size * eligible)[:count]
        suspects[worst] |= eligible[worst] & (size[worst] > _SUSPICIOUS * robust_std(size))
    # Among few rows, an outlier inflates the noise and its neighbours' errors, and so hides.
    row = np.argmax(np.abs(errors) * eligible)
    suspects[row] |= eligible[row] and abs(errors[row]) > _NOTABLE and len(data) < _FEW_ROWS
    return suspects
