"""Turns observations into Gaussian sites while the hyperparameters stay as they are.

A surprising observation counts for nothing until another row bears it out, the user confirms it,
or a refit explains it.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from distill.backends.numpy_ops import NUMPY, blocks
from distill.backends.ops import Floats
from distill.gp.rows import Rows
from distill.likelihoods.base import is_as_predicted
from distill.pipeline.distillation import Distillation
from distill.pipeline.listing import all_rows
from distill.pipeline.observations import Observations
from distill.pipeline.output_group import OutputGroup
from distill.pipeline.row_index import Ids, no_ids
from distill.posterior.base import Posterior
from distill.teachers import outliers
from distill.teachers.leave_one_out import SURPRISING
from distill.teachers.measurements import Measurements, Sites
from distill.teachers.propagation import Joint, Noise, neighbourhoods, propagate

_NEIGHBOURS = 8  # This many of a row's nearest rows are enough to tell whether it is borne out.
# A row that is less correlated with another cannot bear it out. An approximate teacher lists only
# its observations, and the nearest of those may be far away.
_LEAST_CORRELATION = 0.5
_FEWEST_FOR_A_CHANGE = 3  # Fewer surprises may all be mistakes, whatever their share of the rows.


def discounted_ids(model: Distillation, group: OutputGroup, observations: Observations) -> Ids:
    """Return the ids of the rows that are to count for nothing in this group.

    They are the earlier outliers, and the pending observations that surprised its student, unless
    their neighbours bear them out.
    """
    index, likelihood = model.row_index, group.likelihoods[0]
    earlier = outlier_ids(model, group, observations)
    if not observations.surprising[model.distilled :].any():
        return earlier
    # A drift begins with a surprise, so in a window one counts unless the user says otherwise.
    if not likelihood.discounts_surprises or (
        model.options.window and model.options.robust == "auto"
    ):
        return earlier
    ids, rows = all_rows(model, index.in_use(observations))
    latent = model.to_latent(rows)
    measured = latent.positions(group.columns)
    ids, j = ids[measured], group.columns.start
    x, y, noise = latent.x[measured], latent.y[measured, j], latent.noise[measured, j]
    is_pending = np.isin(ids, index.ids(observations)[model.distilled :])
    is_exact = (noise == 0) | (np.isnan(noise) & (likelihood.noise_variance == 0))
    is_flagged = is_pending & np.isin(ids, index.surprising(observations))
    if model.options.robust == "auto":
        is_flagged &= ~is_exact
    suspects = np.flatnonzero(is_flagged | np.isin(ids, earlier))
    if not len(suspects):
        return earlier
    prior = group.teacher.prior
    z = prior.scale_inputs(NUMPY, x)

    def distances(own: Ids, among: Ids) -> Floats:
        between = prior.covariance(NUMPY, z[own], z[among])
        ours, theirs = prior.variance_at(NUMPY, z[own]), prior.variance_at(NUMPY, z[among]).T
        is_apart = between < _LEAST_CORRELATION * np.sqrt(ours * theirs)
        return np.where((own[:, None] == among) | is_apart, np.inf, theirs - 2 * between)

    everyone = np.arange(len(ids))
    parts = (distances(suspects[part], everyone) for part in blocks(len(suspects), len(ids)))
    nearest = [np.argsort(part, axis=1)[:, :_NEIGHBOURS].ravel() for part in parts]
    around = np.union1d(suspects, np.concatenate(nearest))
    mean, variance = group.student.posterior.moments(x[around])
    noise = np.where(np.isnan(noise[around]), likelihood.noise_at(x[around]), noise[around])
    error, own = y[around] - mean, np.searchsorted(around, suspects)
    error[is_as_predicted(likelihood.censoring(rows.y[measured, j][around]), error)] = 0.0
    size = error / np.sqrt(variance + noise)
    # A row is flagged if it surprised any output, so it is judged again for this one.
    own = own[(np.abs(size[own]) > SURPRISING) | ~is_pending[suspects]]
    own = own[error[own] != 0]
    borne_out = outliers.corroborated(own, distances(around[own], around), y[around], error, size)
    found = around[own[~borne_out]]
    new = is_pending[found].sum()
    if new >= _FEWEST_FOR_A_CHANGE and new > outliers.MOST_OUTLYING * is_pending.sum():
        found = found[~is_pending[found]]  # So many surprises show that the system has changed.
    return np.union1d(ids[found], np.setdiff1d(earlier, ids))


def outlier_ids(model: Distillation, group: OutputGroup, observations: Observations) -> Ids:
    """Return the ids of the rows that the last distillation set aside, and that are still so."""
    if (found := group.fit.outliers) is None:
        return no_ids()
    index = model.row_index
    later = index.ids(observations)[[i for i in found.observations if i < len(observations)]]
    every = np.union1d(np.array(found.ids, np.int64), later)
    return np.setdiff1d(every, np.append(index.confirmed, index.forgotten))


def pending_sites(
    model: Distillation, observations: Observations, outliers: list[Ids]
) -> Observations:
    """Return the pending observations as Gaussian sites, without each group's `outliers`."""
    pending = model.row_index.in_use(observations)[model.distilled :]
    latent = model.to_latent(pending)
    y, noise = latent.y.copy(), latent.noise.copy()
    for group, left_out in zip(model.groups, outliers, strict=True):
        j, likelihood = group.columns.start, group.likelihoods[0]
        if len(left_out):
            y[np.isin(model.row_index.ids(observations)[model.distilled :], left_out), j] = np.nan
        if likelihood.noise_profile or likelihood.is_censored:
            rows = np.flatnonzero(~np.isnan(y[:, j]))
            data = Measurements.of(
                Rows(latent.x, pending.y[:, j], pending.noise[:, j])[rows], likelihood
            )
            joint = joint_of_posterior(group.student.posterior)
            y[rows, j], noise[rows, j] = gaussian_sites(joint, data, likelihood.noise_at(data.x))
    return replace(latent, y=y, noise=noise)


def gaussian_sites(joint: Joint, data: Measurements, own_noise: Floats) -> tuple[Floats, Floats]:
    """Return the values and variances that stand for `data`, which the GP `joint` has not seen."""
    data = replace(data, noise=np.where(np.isnan(data.noise), own_noise, data.noise))
    sites = Sites.of(data)
    if data.side.any():
        parts = neighbourhoods(data.x / np.where(np.ptp(data.x, axis=0) > 0, data.x.std(axis=0), 1))
        sites = propagate(joint, data, sites, Noise(0.0, np.ones(len(data))), parts)
    return sites.y, sites.noise


def joint_of_posterior(posterior: Posterior[Any]) -> Joint:
    def joint(x: Floats) -> tuple[Floats, Floats]:
        at = posterior.marginals(NUMPY, x)
        return at.mean[:, 0], posterior.covariance(NUMPY, at, at)

    return joint
