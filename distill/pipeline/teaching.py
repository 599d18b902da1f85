"""Prepares an output group's teacher: fitted to a dataset, given, or brought up to date."""

from dataclasses import dataclass, field, replace

import numpy as np

from distill import limits
from distill.data.dataset import Dataset
from distill.domain.domain import Domain
from distill.gp.rows import count_distinct
from distill.likelihoods.bernoulli import Bernoulli
from distill.likelihoods.outputs import Likelihoods
from distill.pipeline import teacher_warnings
from distill.pipeline.fitting import fit_teacher_of, varies
from distill.pipeline.observations import Observations
from distill.pipeline.output_group import FitRecord, OutputGroup
from distill.pipeline.output_teacher import OutputTeacher
from distill.pipeline.revision import Revision
from distill.pipeline.row_index import Ids, no_ids
from distill.pipeline.task import Task
from distill.pipeline.updating import measurements_of, updated_output, updated_teacher
from distill.run import Run
from distill.teachers.approximation import prepare_within
from distill.teachers.base import PreparedTeacher, RefitMode, TeacherSource
from distill.teachers.diagnostics import Diagnostics, Outliers, can_be_fitted
from distill.teachers.exact import ExactTeacher
from distill.teachers.fit.output import search_mode
from distill.teachers.measurements import Indices, Measurements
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
    likelihoods: Likelihoods
    fit: FitRecord
    row_ids: Ids
    misfits: Indices = field(default_factory=lambda: np.empty(0, np.intp))


def table_of(data: Dataset) -> Observations:
    noise = np.full(data.y.shape, np.nan) if data.noise_variance is None else data.noise_variance
    return Observations.of(data.x, data.y, noise[: len(data)], data.failed)


def fit_teacher(task: Task, data: Dataset, columns: range, run: Run) -> GroupTeacher:
    """Fit a GP to these outputs of `data`, which is the task's source."""
    if len(columns) > 1:
        return _fit_shared(task, data, run)
    domain, j = task.domain.transformed, columns.start
    table = replace(table_of(data), x=task.domain.inputs.transform(data.x))
    rows, ids = table.rows(columns), table.positions(columns).astype(np.int64)
    likelihood, new_noise = task.likelihoods[j], np.nan
    measurements = Measurements.of(rows, likelihood)
    if isinstance(likelihood, Bernoulli):
        new_noise = likelihood.noise_variance
    elif data.noise_variance is not None:  # A dataset without rows holds it in a row of its own.
        new_noise = float(measurements.noise.mean() if len(ids) else data.noise_variance[0, j])
    fitting = run.part(0.0, _FITTING_SHARE, _FITTING)
    teacher = fit_teacher_of(measurements, likelihood, new_noise, domain, fitting)
    prepared = _prepare(teacher, task.domain, limits.EXACT_ROWS, run)
    keeps_rows = prepared.diagnostics[0].report.kind == "exact"
    out = ids[teacher.outlying]
    found = Outliers(
        count=len(out),
        unit=data.row_unit,
        rows=tuple(data.row_numbers[out[:_MOST_OUTLIERS_NAMED]].tolist()),
        ids=tuple(out.tolist()) if keeps_rows else (),
    )
    is_fitted = varies(measurements)
    diagnostics = _name(prepared.diagnostics[0], found, run)
    diagnostics = teacher_warnings.judge_fit(diagnostics, teacher.gp.prior, rows.y, is_fitted)
    if keeps_rows:
        measured = np.column_stack([rows.y, rows.noise])
        prepared = replace(prepared, stored=replace(teacher.gp, measured=measured))
    return GroupTeacher(
        prepared=replace(prepared, diagnostics=[diagnostics]),
        likelihoods=_discounting(Likelihoods([teacher.likelihood]), is_fitted, run),
        fit=FitRecord.of(
            diagnostics.report, keeps_rows=keeps_rows, chooses_logs=not data.states_log
        ),
        row_ids=ids if keeps_rows else no_ids(),
    )


def prepare_given(
    given: TeacherSource, likelihoods: Likelihoods, row_ids: Ids, domain: Domain, run: Run
) -> GroupTeacher:
    """Prepare the teacher of a spec or a function, which is never changed or approximated."""
    prepared = given.prepare(domain, run.part(0.0, 1.0, _CONDITIONING))
    fit = FitRecord.of(prepared.diagnostics[0].report, keeps_rows=given.rows is not None)
    return GroupTeacher(prepared, likelihoods, fit, row_ids)


def update_output(
    revision: Revision, group: OutputGroup, observations: Observations, run: Run
) -> GroupTeacher:
    """Bring a group that `fits_likelihood` up to date with the observations, after any refit."""
    mode, fit = _refit_mode(revision, group.fit, len(observations)), group.fit
    rows, ids, positions = measurements_of(revision, group, observations)
    fitting = run.part(0.0, _FITTING_SHARE, _FITTING if mode else None)
    teacher = updated_output(revision, group, observations, mode, fitting)
    prepared = _prepare(teacher, revision.domain, limits.SPEC_ROWS, run)
    n, diagnostics = len(group.row_ids), prepared.diagnostics[0]
    out, found = ids[:n][teacher.outlying[:n]].tolist(), fit.outliers
    if found is None or out != list(found.ids):
        found = Outliers(count=len(out), unit="index", rows=tuple(out), ids=tuple(out))
    later = tuple(positions[teacher.outlying[n:]].tolist())
    diagnostics = _name(diagnostics, found.model_copy(update={"observations": later}), run)
    if mode and not isinstance(teacher.likelihood, Bernoulli):
        kept = teacher_warnings.kept_noise(teacher.gp, diagnostics.report)
        diagnostics = diagnostics.with_warnings(fit.refit_warnings or kept)
    elif not mode:
        diagnostics = diagnostics.with_cautions(_lasting(fit.cautions))
    is_fitted = bool(fit.fitted and mode != "scratch") or (bool(mode) and varies(teacher.data))
    diagnostics = teacher_warnings.judge_fit(diagnostics, teacher.gp.prior, rows.y, is_fitted)
    first = np.arange(n)
    measured = np.column_stack([rows.y, rows.noise])[first]
    stored = replace(teacher.gp, data=teacher.gp.data[first], measured=measured)
    likelihoods = Likelihoods([teacher.likelihood])
    if mode or run.options.robust != revision.model.options.robust:
        likelihoods = _discounting(likelihoods, is_fitted, run)
    misfits = np.union1d(_misfits(positions, [diagnostics]), np.array(later, np.intp))
    return GroupTeacher(
        prepared=replace(prepared, stored=stored, diagnostics=[diagnostics]),
        likelihoods=likelihoods,
        fit=fit.renewed(diagnostics.report),
        row_ids=group.row_ids,
        misfits=misfits,
    )


def update_teacher(
    revision: Revision, group: OutputGroup, observations: Observations, run: Run
) -> GroupTeacher:
    """Condition any other group's teacher on the observations, after any refit."""
    mode, fit = _refit_mode(revision, group.fit, len(observations)), group.fit
    fitting = run.part(0.0, _FITTING_SHARE, _FITTING if mode else None)
    stored, gp, positions, out = updated_teacher(revision, group, observations, mode, fitting)
    run = run.part(_FITTING_SHARE, 1.0, _CONDITIONING)
    prepared = prepare_within(gp, limits.SPEC_ROWS, revision.domain.transformed, run)
    diagnostics = prepared.diagnostics
    if not fit.keeps_rows:
        known = {
            name: getattr(fit, name) for name in ("kind", "rows", "held_out", "fitted", "choices")
        }
        own = Diagnostics(diagnostics[0].report).with_report(**known)
        diagnostics = [own.with_cautions(_lasting(fit.cautions))]
    elif isinstance(gp, SharedTeacher):
        is_fitted = bool(fit.fitted and mode != "scratch") or (bool(mode) and can_be_fitted(gp.y))
        diagnostics = _judge_each(diagnostics, gp, is_fitted)
    elif mode and isinstance(gp, ExactTeacher):
        kept = teacher_warnings.kept_noise(gp, diagnostics[0].report)
        diagnostics = [diagnostics[0].with_warnings(fit.refit_warnings or kept)]
    found = fit.outliers or Outliers(count=0, unit="index", rows=())
    found = found.model_copy(update={"observations": tuple(out.tolist())})
    diagnostics = [_name(one, found, run) for one in diagnostics]
    likelihoods = group.likelihoods
    if run.options.robust != revision.model.options.robust:
        likelihoods = _discounting(likelihoods, fit.fitted or run.options.robust is True, run)
    return GroupTeacher(
        prepared=replace(prepared, stored=stored, diagnostics=diagnostics),
        likelihoods=likelihoods,
        fit=fit.renewed(diagnostics[0].report),
        row_ids=group.row_ids,
        misfits=np.union1d(_misfits(positions, diagnostics), out),
    )


def _fit_shared(task: Task, data: Dataset, run: Run) -> GroupTeacher:
    domain, columns = task.domain.transformed, range(len(task.output_names))
    table = table_of(data).to_latent(task.domain, task.likelihoods)
    rows = table.rows(columns)
    gp = SharedTeacher.fit(rows, domain, run.part(0.0, _FITTING_SHARE, _FITTING))
    prepared = gp.prepare(domain, run.part(_FITTING_SHARE, 1.0, _CONDITIONING))
    diagnostics = _judge_each(prepared.diagnostics, gp, can_be_fitted(rows.y))
    return GroupTeacher(
        prepared=replace(prepared, diagnostics=diagnostics),
        likelihoods=task.likelihoods,
        fit=FitRecord.of(diagnostics[0].report, keeps_rows=True),
        row_ids=table.positions(columns).astype(np.int64),
    )


def _prepare(teacher: OutputTeacher, domain: Domain, most_rows: int, run: Run) -> PreparedTeacher:
    """Factorise or approximate the teacher, and describe it."""
    gp, run = teacher.gp, run.part(_FITTING_SHARE, 1.0, _CONDITIONING)
    if count_distinct(gp.data.x, most_rows) is None:  # An approximation averages over its rows.
        gp = replace(gp, data=gp.data[~teacher.outlying])
    likelihood = teacher.likelihood.model_copy(update={"noise_variance": gp.noise_variance})
    noise_at = likelihood.noise_at if likelihood.degrees_of_freedom else None
    prepared = prepare_within(gp, most_rows, domain.transformed, run, noise_at)
    diagnostics = teacher_warnings.rescore(prepared.diagnostics[0], teacher, run.options)
    choices = tuple(teacher_warnings.choices(teacher, domain.inputs, run.options))
    return replace(
        prepared, diagnostics=[diagnostics.with_report(choices=choices, rows=len(teacher.data))]
    )


def _judge_each(
    diagnostics: list[Diagnostics], gp: SharedTeacher, is_fitted: bool
) -> list[Diagnostics]:
    return [
        teacher_warnings.judge_fit(own, output.prior, output.rows.y, is_fitted)
        for own, output in zip(diagnostics, gp.outputs, strict=True)
    ]


def _name(diagnostics: Diagnostics, found: Outliers, run: Run) -> Diagnostics:
    """Name the outliers. That there are none is said only if the user asked for `robust`."""
    is_shown = found.count or found.observations or run.options.robust is True
    return teacher_warnings.name_outliers(diagnostics, found if is_shown else None)


def _lasting(cautions: tuple[str, ...]) -> list[str]:
    """Return the cautions that hold until the next refit. Outliers are named anew each time."""
    renewed = (teacher_warnings.OUTLYING_ROWS, teacher_warnings.SET_ASIDE)
    return [one for one in cautions if not one.startswith(renewed)]


def _discounting(likelihoods: Likelihoods, is_fitted: bool, run: Run) -> Likelihoods:
    """Record whether surprises are to be discounted. Default hyperparameters can judge none."""
    discounts = is_fitted and search_mode(run.options) != "off" and len(likelihoods) == 1
    return Likelihoods(
        one.model_copy(update={"discounts_surprises": discounts and not isinstance(one, Bernoulli)})
        for one in likelihoods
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
    then = index.first_table_size + index.observations_at_fit
    now = index.first_table_size + observations
    doubled = now.bit_length() > then.bit_length() and now >= 2 * index.first_table_size
    return "reselect" if doubled or not fit.fitted else "continue"


def _misfits(positions: Indices, diagnostics: list[Diagnostics]) -> Indices:
    """Select the misfits among the observations at `positions`, which are the teacher's last rows.

    If the teacher could not judge its rows, none counts as explained.
    """
    flags = [one.held_out.misfits() for one in diagnostics if one.held_out is not None]
    if not flags or not len(positions):
        return positions
    return np.asarray(positions[np.any(flags, axis=0)[-len(positions) :]])
