"""One output's teacher: fitted to a dataset, taken from a spec, or brought up to date."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distill import limits
from distill.backends.ops import Floats
from distill.data.dataset import Dataset
from distill.gp.prior import Prior
from distill.gp.rows import Rows
from distill.posterior.box import Box
from distill.records import brief
from distill.run import Run
from distill.teachers.base import Teacher
from distill.teachers.exact import ExactTeacher
from distill.teachers.fit.logarithms import better_as_logs
from distill.teachers.fit.search import fit_prior, with_noise
from distill.teachers.many_rows import within
from distill.teachers.outliers import finding
from distill.teachers.outliers.screening import Mask
from distill.teachers.review import (
    FEWEST_ROWS_TO_FIT,
    Outliers,
    Review,
    TeacherReport,
    Unevenness,
    doubts,
)

STAGE = "conditioning the teacher"
_MOST_OUTLIERS_NAMED = 10_000  # The report is one JSON document, and is kept small.


class Teaching(NamedTuple):
    """`kept` is what the model stores: the teacher before any observation, made lean."""

    teacher: Teacher
    review: Review
    kept: Teacher


def from_dataset(data: Dataset, output: int, box: Box, run: Run) -> Teaching:
    stated = data.noise_variance
    noise = np.full(len(data), np.nan) if stated is None else stated[:, output]
    rows, numbers, found = Rows(data.x, data.y[:, output], noise), data.row_numbers, None
    if (gaps := np.isnan(rows.y)).any():
        rows, numbers = rows[~gaps], numbers[~gaps]
    if run.options.robust:
        out = finding.among_rows(rows, box, run.part(0.0, 0.5, "looking for outliers"))
        named = numbers[out][:_MOST_OUTLIERS_NAMED].tolist()
        found = Outliers(count=int(out.sum()), unit=data.row_unit, rows=tuple(named))
        rows, run = rows[~out], run.part(0.5, 1.0)
    gp, run = fitted(rows, box, run.part(0.0, 0.8)), run.part(0.8, 1.0, STAGE)
    teacher = within(gp, limits.EXACT_ROWS, box, run)
    review = _naming(teacher.review(box, run), found)
    if logs := list(_advice_on_logs(data, output, rows, box, run)):
        review = replace(review, shows_outliers=False).cautioned(logs)  # They would explain both.
    elif review.unevenness and stated is None:
        review = review.cautioned([_advice_on_noise(review.unevenness, box)])
    return Teaching(teacher, review.warned(concerns(review, gp.prior, rows.y)), teacher.lean())


def fitted(rows: Rows, box: Box, run: Run) -> ExactTeacher:
    """`rows.noise` is stated for all, or is NaN and fitted."""
    prior, noise_variance, folded = fit_prior(rows, box, run.part(0.0, 1.0, "fitting the teacher"))
    return ExactTeacher(
        prior=prior,
        data=with_noise(rows, prior, noise_variance),
        noise_variance=noise_variance,
        fitted_noise=noise_variance if np.isnan(rows.noise).all() else 0.0,
        folded=folded,
    )


def as_given(given: Teacher, box: Box, run: Run) -> Teaching:
    teacher = given.placed(box, run := run.part(0.0, 1.0, STAGE))
    return Teaching(teacher, teacher.review(box, run), teacher.kept())


def with_observations(
    kept: Teacher,
    observed: Rows,
    positions: NDArray[np.intp],
    before: TeacherReport,
    refit: bool,
    box: Box,
    run: Run,
) -> Teaching:
    """`observed.noise` is NaN where it is the model's own. `positions` count all observations."""
    robust = run.options.robust

    def outlying(teacher: Teacher) -> Mask:
        none = np.zeros(len(observed.y), bool)
        return finding.among_observations(teacher.lean(), observed, box, run) if robust else none

    out = outlying(kept)
    if refit:
        kept = kept.refitted(observed[~out], box, run.part(0.0, 0.8, "fitting the teacher"))
        if out.any():  # The new hyperparameters may explain what the old ones could not.
            out &= outlying(kept)
    run, noise = run.part(0.8, 1.0, STAGE), np.nan_to_num(observed.noise, nan=kept.noise_variance)
    teacher = within(
        kept.observing(replace(observed, noise=noise)[~out]), limits.SPEC_ROWS, box, run
    )
    review = teacher.review(box, run, before).cautioned(before.cautions)
    if refit and isinstance(kept, ExactTeacher):
        review = review.warned(_kept_noise(kept, review.report))
    if before.outliers is not None or robust:
        found = before.outliers or Outliers(count=0, unit="index", rows=())
        late = tuple(positions[out].tolist())
        review = _naming(review, found.model_copy(update={"observations": late}))
    if before.outliers is None and robust:
        review = review.warned(
            ["robust screened only the observations; to screen the original rows, train anew"]
        )
    return Teaching(teacher, review, kept)


def _naming(review: Review, found: Outliers | None) -> Review:
    warnings = review.warnings
    if found and (found.count or found.observations):
        warnings = (f"left out as outlying: {found}", *warnings)
    report = review.report.model_copy(update={"outliers": found})
    return replace(review, report=report, warnings=warnings)


def concerns(review: Review, prior: Prior, y: Floats) -> Iterator[str]:
    """Warnings about a teacher that was fitted to `y`."""
    if len(y) >= FEWEST_ROWS_TO_FIT:
        yield from doubts(review.report.held_out, review.report.size)
    if not np.ptp(y):
        yield (
            f"every row has the value {y[0]:g}, which says nothing about how the function varies; "
            f"away from the data its std is assumed to be {prior.output_scaling.scale:g}"
        )
    elif len(y) < FEWEST_ROWS_TO_FIT:
        yield (
            f"{len(y)} rows are too few to fit a kernel, so its starting values are kept and the "
            "std is a guess; refit once there are more"
        )
    elif review.report.outliers is None and review.shows_outliers:
        yield (
            "a few rows lie far from all others and make much of the teacher's error; if they may "
            "be mistakes, the option `robust` leaves them out and names them"
        )


def _advice_on_logs(data: Dataset, output: int, rows: Rows, box: Box, run: Run) -> Iterator[str]:
    items, names = data.inputs.items, [*data.input_names, data.output_names[output]]
    columns = [i for i in data.inputs.numeric if not (items[i].log or items[i].date)]
    columns += [len(items)] * (not data.log_outputs[output])
    for i in better_as_logs(rows, columns, box, run):
        yield (
            f"{brief(names[i])} spans decades, and the GP would fit its logarithm far better; "
            "list it in `log`"
        )


def _advice_on_noise(uneven: Unevenness, box: Box) -> str:
    position = uneven.position
    along = "the predicted value" if position is None else brief(box.inputs.names[position])
    return (
        "one noise level does not fit: the size of held-out errors changes "
        f"{uneven.ratio:.0f}-fold with {along}, so the intervals are too wide in places and too "
        "narrow in others. Give each row its `noise_variance`; or if the noise grows with the "
        "value, list the output in `log`"
    )


def _kept_noise(teacher: ExactTeacher, report: TeacherReport) -> Iterator[str]:
    """Warnings about a refit that left the noise as it was, where that may be a mistake."""
    kept = f"refit kept the noise variance of {teacher.noise_variance:.3g}"
    if teacher.fitted_noise is None and teacher.noise_variance and not np.ptp(teacher.data.noise):
        yield (
            f"{kept}, since this model is from a release that did not record whether it was "
            "stated or fitted; to have it fitted, train anew"
        )
    elif not teacher.fitted_noise and (
        doubt := next(iter(doubts(report.held_out, report.size)), None)
    ):
        yield (
            f"{kept} as stated, and {doubt}. If that noise was a guess, train anew from a dataset "
            "without one, or from a spec with `fitted_noise_variance`"
        )
