"""One output's teacher: fitted to a dataset, taken from a spec, or brought up to date."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distill import limits
from distill.data.dataset import Dataset
from distill.fidelity import LeaveOneOut, TeacherReport
from distill.gp.process import GP, Rows
from distill.ops import NUMPY, Floats
from distill.posterior.base import Posterior
from distill.posterior.box import Box
from distill.posterior.conditioned import Conditioned
from distill.posterior.teacher import merged, require_check, teacher_of
from distill.training.held_out import doubts, exact_score, sparse_score
from distill.training.points import Sampler
from distill.training.run import Run
from distill.training.search import FEWEST_ROWS_TO_FIT, LEAST_STATED_NOISE, fit_prior, refit_prior
from distill.training.sparse import sparse_posterior
from distill.training.targets import RESOLUTION, Teacher

_STAGE = "conditioning the teacher"


@dataclass(frozen=True)
class Lesson:
    """`gp` is what the model keeps of the teacher: it has the original data only."""

    gp: GP
    teacher: Teacher
    report: TeacherReport
    warnings: tuple[str, ...] = ()


def from_dataset(data: Dataset, output: int, box: Box, run: Run) -> Lesson:
    y = data.y[:, output]
    stated = None if data.noise_variance is None else data.noise_variance[:, output]
    rows = Rows(data.x, y, np.full(len(y), np.nan) if stated is None else stated)
    prior, fitted = fit_prior(rows, box, run.part(0.0, 0.8, "fitting the teacher"))
    floor = LEAST_STATED_NOISE * prior.output_scaling.scale**2
    rows = replace(rows, noise=np.full(len(y), fitted) if stated is None else stated.clip(floor))
    gp = GP(prior, rows, fitted if stated is None else float(stated.mean()))
    run = run.part(0.8, 1.0, _STAGE)
    if _too_many(rows, limits.EXACT_ROWS):
        lesson = _sparse(gp, rows, box, run)
    else:
        lesson = _exact(gp, rows, box, run)
    warnings = list(lesson.warnings)
    # Among repeated rows of levels alone, leaving out an input can leave out all that is known.
    if len(y) >= FEWEST_ROWS_TO_FIT and (box.inputs.numeric or lesson.report.size == len(y)):
        warnings += doubts(lesson.report.held_out, lesson.report.size)
    if not np.ptp(y):
        warnings.append(
            f"every row has the value {y[0]:g}, which says nothing about how the function varies; "
            f"away from the data its std is assumed to be {prior.output_scaling.scale:g}"
        )
    elif len(y) < FEWEST_ROWS_TO_FIT:
        warnings.append(
            f"{len(y)} rows are too few to fit a kernel, so its starting values are kept and the "
            "std is a guess; refit once there are more"
        )
    return replace(lesson, warnings=tuple(warnings))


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
    gp = replace(gp, check=None)
    if refit:
        gp = _refitted(gp, observed, box, run.part(0.0, 0.8, "fitting the teacher"))
    run = run.part(0.8, 1.0, _STAGE)
    observed = replace(observed, noise=np.nan_to_num(observed.noise, nan=gp.noise_variance))
    if isinstance(gp.data, Rows):
        rows = gp.data.join(observed)
        if _too_many(rows, limits.SPEC_ROWS):
            return replace(_sparse(gp, rows, box, run), gp=gp)
        return _exact(gp, rows, box, run)
    posterior: Posterior[Any] = teacher_of(gp)
    if len(observed.y):
        limits.require(len(observed.y), limits.EXACT_ROWS, "observations on a sparse teacher")
        posterior = Conditioned(posterior, merged(observed))
    x = np.concatenate([gp.data.x, observed.x])
    report = before.model_copy(update={"size": posterior.size})
    return Lesson(gp, _teacher(gp, posterior, x, x, box, run), report)


def _refitted(gp: GP, observed: Rows, box: Box, run: Run) -> GP:
    """One noise variance for all rows is a hyperparameter; per-row ones were measured, and stay."""
    assert isinstance(gp.data, Rows)
    shared = not np.ptp(gp.data.noise)
    original = replace(gp.data, noise=np.full(len(gp.data.y), np.nan)) if shared else gp.data
    if not shared:
        observed = replace(observed, noise=np.nan_to_num(observed.noise, nan=gp.noise_variance))
    prior, noise = refit_prior(gp.prior, gp.noise_variance, original.join(observed), box, run)
    data = replace(original, noise=np.nan_to_num(original.noise, nan=noise))
    return GP(prior, data, noise if shared else gp.noise_variance)


def _exact(gp: GP, rows: Rows, box: Box, run: Run) -> Lesson:
    posterior = teacher_of(replace(gp, data=rows))
    require_check(gp, posterior)
    teacher = _teacher(gp, posterior, posterior.points, posterior.points, box, run)
    report = _report("exact", gp, len(rows.y), posterior.size, exact_score(posterior, rows))
    jitter = posterior.noise.max()
    variance = gp.prior.variance_at(NUMPY, gp.prior.scaled(NUMPY, posterior.points)).max()
    if jitter <= max(rows.noise.max(), RESOLUTION * (variance or 1.0)):
        return Lesson(gp, teacher, report)
    warning = f"the kernel matrix is singular, so the noise variance was raised to {jitter:.2g}"
    return Lesson(gp, teacher, report, (warning,))


def _sparse(gp: GP, rows: Rows, box: Box, run: Run) -> Lesson:
    inducing, unresolved = sparse_posterior(gp.prior, rows, run)
    warnings = []
    if unresolved > gp.noise_variance:
        warnings.append(
            f"the data have more detail than the sparse teacher's {len(inducing.x):,} inducing "
            f"points resolve, so its noise variance is {gp.noise_variance + unresolved:.3g} "
            f"instead of {gp.noise_variance:.3g}"
        )
    gp = GP(gp.prior, inducing, gp.noise_variance + unresolved)
    posterior = teacher_of(gp)
    score = sparse_score(posterior, replace(rows, noise=rows.noise + unresolved), run.rng("score"))
    teacher = _teacher(gp, posterior, inducing.x, rows.x, box, run)
    report = _report("sparse", gp, len(rows.y), posterior.size, score)
    return Lesson(gp, teacher, report, tuple(warnings))


def _too_many(rows: Rows, limit: int) -> bool:
    """Whether there are more distinct inputs than `limit`, without sorting a million rows."""
    return any(len(np.unique(x, axis=0)) > limit for x in (rows.x[: 2 * limit], rows.x))


def _teacher(
    gp: GP, posterior: Posterior[Any], support: Floats, x: Floats, box: Box, run: Run
) -> Teacher:
    return Teacher(gp.prior, posterior, support, Sampler(box, x, gp.prior, run.rng("anchors")))


def _report(
    kind: Any, gp: GP, rows: int | None, size: int, score: LeaveOneOut | None
) -> TeacherReport:
    return TeacherReport(
        kind=kind,
        kernel=gp.prior.kernel.formula,
        rows=rows,
        size=size,
        noise_variance=gp.noise_variance,
        held_out=score,
    )
