"""One output's teacher: fitted to a dataset, taken from a spec, or brought up to date."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distill import limits
from distill.backends.ops import Floats
from distill.data.dataset import Dataset
from distill.gp.kernels import Sum
from distill.gp.process import GP, Rows
from distill.pipeline.memory import more_distinct_than
from distill.posterior.base import Posterior
from distill.posterior.box import Box
from distill.posterior.conditioned import Conditioned
from distill.posterior.whitening import raised
from distill.report.fidelity import Outliers, TeacherReport
from distill.report.verdict import doubts
from distill.run import Run
from distill.students.sampler import Sampler
from distill.students.targets import RESOLUTION, Teacher
from distill.teachers import held_out
from distill.teachers.exact import merged, require_check, teacher_of
from distill.teachers.fit.search import FEWEST_ROWS_TO_FIT, fit_gp, refit_prior
from distill.teachers.held_out import LeftOut
from distill.teachers.outliers import finding
from distill.teachers.outliers.screening import Mask
from distill.teachers.sparse import sparse_posterior

_STAGE = "conditioning the teacher"
_MOST_OUTLIERS_NAMED = 10_000


@dataclass(frozen=True)
class Lesson:
    """One output's teacher.

    Attributes:
        gp: what the model keeps of it, which has the original data only, less outliers.
        two_scales: the kernel search found that one kernel alone explains the rows much worse.
    """

    gp: GP
    teacher: Teacher
    report: TeacherReport
    warnings: tuple[str, ...] = ()
    left_out: LeftOut | None = None
    two_scales: bool = False


def from_dataset(data: Dataset, output: int, box: Box, run: Run) -> Lesson:
    stated = data.noise_variance
    noise = np.full(len(data), np.nan) if stated is None else stated[:, output]
    rows, found = Rows(data.x, data.y[:, output], noise), None
    if run.options.robust:
        out = finding.among_rows(rows, box, run.part(0.0, 0.5, "looking for outliers"))
        named = data.row_numbers[out][:_MOST_OUTLIERS_NAMED].tolist()
        found = Outliers(count=int(out.sum()), unit=data.row_unit, rows=tuple(named))
        rows, run = rows[~out], run.part(0.5, 1.0)
    gp = fit_gp(rows, box, run.part(0.0, 0.8, "fitting the teacher"))
    assert isinstance(gp.data, Rows)
    condition = _sparse if more_distinct_than(rows.x, limits.EXACT_ROWS) else _exact
    lesson = _naming(condition(gp, gp.data, box, run.part(0.8, 1.0, _STAGE)), found)
    warnings = (*lesson.warnings, *_concerns(lesson, rows.y))
    summed = any(isinstance(node, Sum) for node in gp.prior.kernel.walk())
    return replace(lesson, warnings=warnings, two_scales=summed and run.options.kernel == "auto")


def from_spec(gp: GP, box: Box, run: Run) -> Lesson:
    run = run.part(0.0, 1.0, _STAGE)
    if isinstance(gp.data, Rows):
        return _exact(gp, gp.data, box, run)
    posterior = teacher_of(gp)
    require_check(gp, posterior)
    teacher = _teacher(gp, posterior, gp.data.x, gp.data.x, box, run)
    return Lesson(gp, teacher, _report("variational", gp, None, posterior.size, None))


def with_observations(
    gp: GP, observed: Rows, before: TeacherReport, refit: bool, box: Box, run: Run
) -> Lesson:
    """`observed.noise` is NaN where it is the model's own."""
    gp, robust = replace(gp, check=None), run.options.robust

    def outlying(gp: GP) -> Mask:
        none = np.zeros(len(observed.y), bool)
        return finding.among_observations(gp, observed, box, run) if robust else none

    out = outlying(gp)
    if refit:
        gp = _refitted(gp, observed[~out], box, run.part(0.0, 0.8, "fitting the teacher"))
        if out.any():  # The new hyperparameters may explain what the old ones could not.
            out &= outlying(gp)
    lesson = _updated(gp, observed[~out], before, box, run.part(0.8, 1.0, _STAGE))
    if refit:
        lesson = replace(lesson, warnings=(*lesson.warnings, *_kept_noise(gp, lesson.report)))
    if before.outliers is None and not robust:
        return lesson
    found = before.outliers or Outliers(count=0, unit="index", rows=())
    late = tuple(np.flatnonzero(out).tolist())
    lesson = _naming(lesson, found.model_copy(update={"observations": late}))
    if before.outliers is not None:
        return lesson
    warning = "robust screened only the observations; to screen the original rows, train anew"
    return replace(lesson, warnings=(*lesson.warnings, warning))


def _updated(gp: GP, observed: Rows, before: TeacherReport, box: Box, run: Run) -> Lesson:
    observed = replace(observed, noise=np.nan_to_num(observed.noise, nan=gp.noise_variance))
    if isinstance(gp.data, Rows):
        rows = gp.data.join(observed)
        if more_distinct_than(rows.x, limits.SPEC_ROWS):
            return replace(_sparse(gp, rows, box, run), gp=gp)
        return _exact(gp, rows, box, run)
    posterior: Posterior[Any] = teacher_of(gp)
    if len(observed.y):
        limits.require(len(observed.y), limits.EXACT_ROWS, "observations on a sparse teacher")
        posterior = Conditioned(posterior, merged(observed))
    x = np.concatenate([gp.data.x, observed.x])
    report = before.model_copy(update={"size": posterior.size})
    return Lesson(gp, _teacher(gp, posterior, x, x, box, run), report)


def _naming(lesson: Lesson, found: Outliers | None) -> Lesson:
    warnings = lesson.warnings
    if found and (found.count or found.observations):
        warnings = (f"left out as outlying: {found}", *warnings)
    report = lesson.report.model_copy(update={"outliers": found})
    return replace(lesson, report=report, warnings=warnings)


def _concerns(lesson: Lesson, y: Floats) -> Iterator[str]:
    """Warnings about a teacher that was fitted to `y`."""
    if len(y) >= FEWEST_ROWS_TO_FIT:
        yield from doubts(lesson.report.held_out, lesson.report.size)
    if not np.ptp(y):
        yield (
            f"every row has the value {y[0]:g}, which says nothing about how the function varies; "
            f"away from the data its std is assumed to be {lesson.gp.prior.output_scaling.scale:g}"
        )
    elif len(y) < FEWEST_ROWS_TO_FIT:
        yield (
            f"{len(y)} rows are too few to fit a kernel, so its starting values are kept and the "
            "std is a guess; refit once there are more"
        )
    elif lesson.report.outliers is None and lesson.left_out and lesson.left_out.shows_outliers():
        yield (
            "a few rows lie far from all others and make much of the teacher's error; if they may "
            "be mistakes, the option `robust` leaves them out and names them"
        )


def _refitted(gp: GP, observed: Rows, box: Box, run: Run) -> GP:
    """Only the part of the noise that is known to have been fitted is fitted again."""
    assert isinstance(gp.data, Rows)
    old = gp.fitted_noise or 0.0
    stated = replace(gp.data, noise=np.maximum(gp.data.noise - old, 0))
    own = max(gp.noise_variance - old, 0.0)
    rows = stated.join(replace(observed, noise=np.nan_to_num(observed.noise, nan=own)))
    fitted = np.append(np.ones(len(stated.y), bool), np.isnan(observed.noise)) & (old > 0)
    prior, new = refit_prior(gp.prior, old, rows, fitted, box, run)
    if not old:
        return replace(gp, prior=prior)
    return GP(prior, replace(stated, noise=stated.noise + new), own + new, new)


def _kept_noise(gp: GP, report: TeacherReport) -> Iterator[str]:
    """Warnings about a refit that left the noise as it was, where that may be a mistake."""
    assert isinstance(gp.data, Rows)
    kept = f"refit kept the noise variance of {gp.noise_variance:.3g}"
    if gp.fitted_noise is None and gp.noise_variance and not np.ptp(gp.data.noise):
        yield (
            f"{kept}, since this model is from a release that did not record whether it was "
            "stated or fitted; to have it fitted, train anew"
        )
    elif not gp.fitted_noise and (doubt := next(iter(doubts(report.held_out, report.size)), None)):
        yield (
            f"{kept} as stated, and {doubt}. If that noise was a guess, train anew from a dataset "
            "without one, or from a spec with `fitted_noise_variance`"
        )


def _exact(gp: GP, rows: Rows, box: Box, run: Run) -> Lesson:
    posterior = teacher_of(replace(gp, data=rows))
    require_check(gp, posterior)
    teacher = _teacher(gp, posterior, posterior.points, posterior.points, box, run)
    # Among repeated rows of levels alone, leaving out an input can leave out all that is known.
    telling = box.inputs.numeric or posterior.size == len(rows.y)
    left_out = held_out.exactly(posterior, rows) if telling else None
    report = _report("exact", gp, len(rows.y), posterior.size, left_out)
    stated = merged(rows)
    used = posterior.noise[np.unique(posterior.points, axis=0, return_index=True)[1]]
    noticeable = used[used > raised(stated.noise, RESOLUTION, gp.prior.variances(stated.x))]
    if not len(noticeable):
        return Lesson(gp, teacher, report, (), left_out)
    warning = (
        f"the kernel matrix is singular, so the noise variance was raised to {noticeable.max():.2g}"
        f" at most, for {len(noticeable):,} of {len(used):,} inputs"
    )
    return Lesson(gp, teacher, report, (warning,), left_out)


def _sparse(gp: GP, rows: Rows, box: Box, run: Run) -> Lesson:
    inducing, unresolved = sparse_posterior(gp.prior, rows, run)
    warnings = []
    if unresolved > gp.noise_variance:
        warnings.append(
            f"the data have more detail than the sparse teacher's {len(inducing.x):,} inducing "
            f"points resolve, so its noise variance is {gp.noise_variance + unresolved:.3g} "
            f"instead of {gp.noise_variance:.3g}"
        )
    gp = GP(gp.prior, inducing, gp.noise_variance + unresolved, gp.fitted_noise)
    posterior = teacher_of(gp)
    noisier = replace(rows, noise=rows.noise + unresolved)
    left_out = held_out.sparsely(posterior, noisier, run.rng("score"))
    teacher = _teacher(gp, posterior, inducing.x, rows.x, box, run)
    report = _report("sparse", gp, len(rows.y), posterior.size, left_out)
    return Lesson(gp, teacher, report, tuple(warnings), left_out)


def _teacher(
    gp: GP, posterior: Posterior[Any], support: Floats, x: Floats, box: Box, run: Run
) -> Teacher:
    return Teacher(gp.prior, posterior, support, Sampler(box, x, gp.prior, run.rng("anchors")))


def _report(
    kind: Any, gp: GP, rows: int | None, size: int, left_out: LeftOut | None
) -> TeacherReport:
    return TeacherReport(
        kind=kind,
        kernel=gp.prior.kernel.formula,
        rows=rows,
        size=size,
        noise_variance=gp.noise_variance,
        held_out=left_out.score() if left_out else None,
    )
