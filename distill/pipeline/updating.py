"""Gives a group's observations to its teacher, with or without a refit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distill.backends.ops import Floats
from distill.gp.rows import Rows
from distill.pipeline.discounting import discounted_ids, gaussian_sites, joint_of_posterior
from distill.pipeline.listing import first_table
from distill.pipeline.observations import Observations
from distill.pipeline.output_group import OutputGroup
from distill.pipeline.output_teacher import OutputTeacher, conditioned
from distill.pipeline.revision import Revision
from distill.pipeline.row_index import Ids
from distill.run import Run
from distill.teachers.base import RefitMode, UpdatableTeacher
from distill.teachers.exact import ExactTeacher
from distill.teachers.gp import GPTeacher
from distill.teachers.measurements import Indices, Measurements


class Updated(NamedTuple):
    """A teacher as it is `stored`, and `conditioned` on the observations at `positions`.

    The observations at the positions `outlying` were set aside.
    """

    stored: UpdatableTeacher
    conditioned: UpdatableTeacher
    positions: Indices
    outlying: Indices


def measurements_of(
    revision: Revision, group: OutputGroup, observations: Observations
) -> tuple[Rows, Ids, Indices]:
    """Return one output's rows on the revision's transformed inputs, and their ids.

    The first table's come first. The last result holds the positions of the observations.
    """
    model, domain = revision.model, revision.domain
    in_use = model.row_index.in_use(observations)
    positions = in_use.to_latent(domain, revision.likelihoods).positions(group.columns)
    j = group.columns.start
    table = first_table(model)[1].rows(group.columns)
    if domain is model.domain and group.rows:  # A logarithm and back would change the last digits.
        table = replace(table, x=group.rows.x)
    else:
        table = replace(table, x=domain.inputs.transform(table.x))
    later = Rows(domain.inputs.transform(in_use.x), in_use.y[:, j], in_use.noise[:, j])[positions]
    ids = np.append(group.row_ids, model.row_index.ids(observations)[positions])
    return table.join(later), ids, positions


def updated_output(
    revision: Revision,
    group: OutputGroup,
    observations: Observations,
    mode: RefitMode | None,
    run: Run,
) -> OutputTeacher:
    """Return the teacher of a group that `fits_likelihood`, on all of its rows."""
    model, old = revision.model, group.teacher
    assert isinstance(old, ExactTeacher)
    rows, ids, _ = measurements_of(revision, group, observations)
    likelihood, domain = revision.likelihoods[group.columns.start], revision.domain.transformed
    # An observation that equals another row exactly has repeated it, as a simulator does.
    copy_of = np.unique(np.column_stack([rows.x, rows.y]), axis=0, return_inverse=True)[1].ravel()
    is_repeat = (np.bincount(copy_of)[copy_of] > 1) & (np.arange(len(ids)) >= len(group.row_ids))
    data = Measurements.of(rows, likelihood, is_repeat | np.isin(ids, model.row_index.confirmed))
    if mode is None:
        outlying = np.isin(ids, _discounted(revision, group, observations))
        return conditioned(old, likelihood, data, outlying, domain)
    from distill.pipeline.fitting import fit_teacher_of  # It imports torch, which plots never need.

    new_noise = np.nan if old.fitted_noise else old.noise_variance
    stated = data.noise[~np.isnan(data.noise)]
    if mode == "scratch" and not old.fitted_noise and len(stated):
        new_noise = float(stated.mean())
    start = None if mode == "scratch" or not group.fit.fitted else old
    return fit_teacher_of(
        data, likelihood, new_noise, domain, run, start, reselect=mode == "reselect"
    )


def updated_teacher(
    revision: Revision,
    group: OutputGroup,
    observations: Observations,
    mode: RefitMode | None,
    run: Run,
) -> Updated:
    """Update the teacher of a spec, of outputs that share a kernel, or of an approximation."""
    model, stored, likelihood = revision.model, group.updatable_teacher(), group.likelihoods[0]
    in_use = model.row_index.in_use(observations)
    latent = model.to_latent(in_use)
    positions = latent.positions(group.columns)
    ids = model.row_index.ids(observations)[positions]
    out = np.isin(ids, _discounted(revision, group, observations))
    observed, kept = latent.rows(group.columns)[~out], positions[~out]
    if (likelihood.noise_profile or likelihood.is_censored) and isinstance(stored, GPTeacher):
        j = group.columns.start
        data = Measurements.of(Rows(latent.x, in_use.y[:, j], in_use.noise[:, j])[kept], likelihood)

        def joint(x: Floats) -> tuple[Floats, Floats]:
            return joint_of_posterior(factorised.posterior)(x)

        factorised = replace(stored)  # The stored teacher is to keep no factorisation.
        observed = Rows(data.x, *gaussian_sites(joint, data, likelihood.noise_at(data.x)))
    if mode and group.refittable:
        stored = group.refittable.refit(observed, mode, model.domain.transformed, run)
    return Updated(stored, stored.condition(observed), kept, positions[out])


def _discounted(revision: Revision, group: OutputGroup, observations: Observations) -> Ids:
    """Return the rows that count for nothing under the revision's options."""
    model, robust = revision.model, revision.options.robust
    if robust is False:
        return np.empty(0, np.int64)
    if robust is True and len(group.columns) == 1 and group.fit.fitted is not False:
        discounting = group.likelihoods[0].model_copy(update={"discounts_surprises": True})
        group = replace(group, likelihoods=type(group.likelihoods)([discounting]))
    return discounted_ids(replace(model, options=revision.options), group, observations)
