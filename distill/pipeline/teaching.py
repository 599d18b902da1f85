"""Prepares an output group's teacher: fitted to a dataset, given, or brought up to date."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from distill import limits
from distill.data.dataset import Dataset
from distill.domain.domain import Domain
from distill.gp.rows import Rows
from distill.pipeline import teacher_warnings
from distill.pipeline.observations import Observations
from distill.pipeline.output_group import FitRecord, OutputGroup
from distill.pipeline.revision import Revision
from distill.pipeline.row_index import Ids, no_ids
from distill.pipeline.task import Task
from distill.run import Run
from distill.teachers.approximation import prepare_within
from distill.teachers.base import PreparedTeacher, RefitMode, TeacherSource, UpdatableTeacher
from distill.teachers.diagnostics import Diagnostics, Outliers, can_be_fitted
from distill.teachers.exact import ExactTeacher
from distill.teachers.gp import GPTeacher
from distill.teachers.outliers import finding
from distill.teachers.outliers.screening import Mask
from distill.teachers.shared import SharedTeacher

_FITTING, _CONDITIONING = "fitting the teacher", "conditioning the teacher"
_FITTING_SHARE = 0.8  # Fitting takes this share of a teacher's time, and conditioning the rest.
_MOST_OUTLIERS_NAMED = 10_000  # The report is one JSON document, and is kept small.


@dataclass(frozen=True)
class GroupTeacher:
    """A prepared teacher, with what its output group is to remember.

    Attributes:
        row_ids: the ids of the stored teacher's rows.
        misfits: the positions of the observations that the teacher's other rows do not explain.
    """

    prepared: PreparedTeacher
    fit: FitRecord
    row_ids: Ids
    misfits: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, np.intp))


def fit_teacher(task: Task, data: Dataset, columns: range, run: Run) -> GroupTeacher:
    """Fit a GP to these outputs of `data`, which is the task's source."""
    domain = task.domain.transformed
    noise = np.full(data.y.shape, np.nan) if data.noise_variance is None else data.noise_variance
    table = Observations.of(data.x, data.y, noise[: len(data)])
    rows, ids = table.rows(columns), table.positions(columns).astype(np.int64)
    outliers = None
    if run.options.robust and len(data):
        out = finding.among_rows(rows, domain, run.part(0.0, 0.5, "looking for outliers"))
        named = data.row_numbers[ids[out][:_MOST_OUTLIERS_NAMED]].tolist()
        outliers = Outliers(count=int(out.sum()), unit=data.row_unit, rows=tuple(named))
        rows, ids, run = rows[~out], ids[~out], run.part(0.5, 1.0)

    fitting = run.part(0.0, _FITTING_SHARE, _FITTING)
    gp: ExactTeacher | SharedTeacher
    if len(columns) > 1:
        gp = SharedTeacher.fit(rows, domain, fitting)
    else:
        # A dataset without rows holds a stated noise in a row of its own.
        gp = ExactTeacher.fit(
            rows, noise[0, columns.start] if len(noise) else np.nan, domain, fitting
        )
    run = run.part(_FITTING_SHARE, 1.0, _CONDITIONING)
    prepared = prepare_within(gp, limits.EXACT_ROWS, domain, run)

    diagnostics = [teacher_warnings.name_outliers(one, outliers) for one in prepared.diagnostics]
    if isinstance(gp, ExactTeacher) and len(data):
        output = task.output_names[columns.start], task.likelihoods[columns.start]
        diagnostics = [teacher_warnings.advise(diagnostics[0], gp, task.domain, *output, run)]
    diagnostics = teacher_warnings.judge_fit(diagnostics, gp, can_be_fitted(rows.y))
    keeps_rows = diagnostics[0].report.kind == "exact"
    return GroupTeacher(
        prepared=replace(prepared, diagnostics=diagnostics),
        fit=FitRecord.of(diagnostics[0].report, keeps_rows=keeps_rows),
        row_ids=ids if keeps_rows else no_ids(),
    )


def prepare_given(given: TeacherSource, row_ids: Ids, domain: Domain, run: Run) -> GroupTeacher:
    """Prepare the teacher of a spec or a function, which is never changed or approximated."""
    prepared = given.prepare(domain, run.part(0.0, 1.0, _CONDITIONING))
    fit = FitRecord.of(prepared.diagnostics[0].report, keeps_rows=given.rows is not None)
    return GroupTeacher(prepared, fit, row_ids)


def update_teacher(
    revision: Revision, group: OutputGroup, latent: Observations, run: Run
) -> GroupTeacher:
    """Condition a group's teacher on the observations `latent`, after any refit."""
    domain = revision.model.domain.transformed
    stored = group.updatable_teacher()
    observed, positions = latent.rows(group.columns), latent.positions(group.columns)
    mode = _refit_mode(revision, group.fit, len(latent))

    out = _outliers_among(observed, stored, group.fit, domain, run)
    if mode and group.refittable:
        fitting = run.part(0.0, _FITTING_SHARE, _FITTING)
        stored = group.refittable.refit(observed[~out], mode, domain, fitting)
        if out.any():  # The new hyperparameters may explain what the old ones could not.
            out &= _outliers_among(observed, stored, group.fit, domain, run)
    run = run.part(_FITTING_SHARE, 1.0, _CONDITIONING)
    gp = stored.condition(observed[~out])
    prepared = prepare_within(gp, limits.SPEC_ROWS, domain, run)

    diagnostics = _carry_over(prepared.diagnostics, gp, group, mode, revision, run)
    diagnostics = [
        teacher_warnings.name_later_outliers(one, group.fit.outliers, positions[out], run.options)
        for one in diagnostics
    ]
    if group.fit.keeps_rows and group.fit.fitted is not None and gp.rows:
        was_fitted = group.fit.fitted and mode != "scratch"
        is_fitted = was_fitted or (mode is not None and can_be_fitted(gp.rows.y))
        diagnostics = teacher_warnings.judge_fit(diagnostics, gp, is_fitted)
    lasting = {"keeps_rows": group.fit.keeps_rows, "refit_warnings": group.fit.refit_warnings}
    return GroupTeacher(
        prepared=replace(prepared, stored=stored, diagnostics=diagnostics),
        fit=FitRecord.of(diagnostics[0].report, **lasting),
        row_ids=group.row_ids,
        misfits=_misfits(positions[~out], diagnostics),
    )


def _refit_mode(revision: Revision, fit: FitRecord, observations: int) -> RefitMode | None:
    """Return how to refit, if at all. A given GP keeps the form of its kernel and its mean."""
    if not revision.refit:
        return None
    if fit.fitted is None:
        return "continue"
    if revision.from_scratch:
        return "scratch"
    # The kernel is chosen anew once the table has doubled, and then at each power of 2.
    index = revision.model.row_index
    then, now = (
        index.first_table_size + index.observations_at_fit,
        index.first_table_size + observations,
    )
    doubled = now.bit_length() > then.bit_length() and now >= 2 * index.first_table_size
    return "reselect" if doubled or not fit.fitted else "continue"


def _outliers_among(
    observed: Rows, teacher: UpdatableTeacher, fit: FitRecord, domain: Domain, run: Run
) -> Mask:
    """Mark the observations that `robust` leaves out. Default hyperparameters can judge none."""
    if run.options.robust and fit.fitted is not False and isinstance(teacher, GPTeacher):
        # A copy is screened with, so that the stored teacher keeps no factorisation.
        return finding.among_observations(replace(teacher), observed, domain, run)
    return np.zeros(len(observed.y), bool)


def _carry_over(
    diagnostics: list[Diagnostics],
    gp: UpdatableTeacher,
    group: OutputGroup,
    mode: RefitMode | None,
    revision: Revision,
    run: Run,
) -> list[Diagnostics]:
    """Add what is known from the last distillation, or after a refit, find it out again."""
    fit = group.fit
    if not fit.keeps_rows:
        known = {name: getattr(fit, name) for name in ("kind", "rows", "held_out", "fitted")}
        return [Diagnostics(diagnostics[0].report).with_report(**known).with_cautions(fit.cautions)]
    if not isinstance(gp, ExactTeacher):
        return diagnostics
    (own,) = diagnostics
    if mode and len(gp.rows.y) and fit.fitted is not None:
        output = group.names[0], group.likelihoods[0]
        own = teacher_warnings.advise(own, gp, revision.model.domain, *output, run)
    else:
        # Outlying rows are looked for again by `judge_fit`, since they may have been forgotten.
        own = own.with_cautions(
            one for one in fit.cautions if one != teacher_warnings.OUTLYING_ROWS
        )
    if mode:
        own = own.with_warnings(fit.refit_warnings or teacher_warnings.kept_noise(gp, own.report))
    return [own]


def _misfits(positions: NDArray[np.intp], diagnostics: list[Diagnostics]) -> NDArray[np.intp]:
    """Select the misfits among the observations at `positions`, which are the teacher's last rows.

    If the teacher could not judge its rows, none counts as explained.
    """
    flags = [one.misfits for one in diagnostics if one.misfits is not None]
    if not flags or not len(positions):
        return positions
    return np.asarray(positions[np.any(flags, axis=0)[-len(positions) :]])
