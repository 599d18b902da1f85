"""One output's teacher: fitted to a dataset, taken from a spec, or brought up to date."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distill import limits
from distill.backends.ops import Floats
from distill.data.dataset import Dataset
from distill.gp.prior import Prior
from distill.gp.rows import Rows
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.pipeline.revision import Revision
from distill.posterior.box import Box
from distill.posterior.units import Units
from distill.records import brief
from distill.run import Run
from distill.teachers.base import Teacher
from distill.teachers.exact import ExactTeacher
from distill.teachers.fit.logarithms import better_as_logs
from distill.teachers.fit.search import fit_prior, guess_prior, with_noise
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
NO_POSITIONS = np.empty(0, np.intp)
_MOST_OUTLIERS_NAMED = 10_000  # The report is one JSON document, and is kept small.
_OUTLYING_ROWS = (
    "a few rows lie far from all others and make much of the teacher's error; if they may be "
    "mistakes, the option `robust` leaves them out and names them"
)


class Teaching(NamedTuple):
    """`kept` is what the model stores: the teacher before any observation, made lean.

    Attributes:
        ids: of the dataset's rows that `kept` has.
        misfits: the positions of the observations that its other rows do not explain.
    """

    teacher: Teacher
    review: Review
    kept: Teacher
    ids: NDArray[np.intp] = NO_POSITIONS
    misfits: NDArray[np.intp] = NO_POSITIONS


def from_dataset(data: Dataset, output: int, units: Units, run: Run) -> Teaching:
    stated, box = data.noise_variance, units.box
    if not len(data):
        return _without_rows(np.nan if stated is None else stated[0, output], box, run)
    noise = np.full(len(data), np.nan) if stated is None else stated[:, output]
    rows, ids, found = Rows(data.x, data.y[:, output], noise), np.arange(len(data)), None
    if (gaps := np.isnan(rows.y)).any():
        rows, ids = rows[~gaps], ids[~gaps]
    if run.options.robust:
        out = finding.among_rows(rows, box, run.part(0.0, 0.5, "looking for outliers"))
        named = data.row_numbers[ids[out][:_MOST_OUTLIERS_NAMED]].tolist()
        found = Outliers(count=int(out.sum()), unit=data.row_unit, rows=tuple(named))
        rows, ids, run = rows[~out], ids[~out], run.part(0.5, 1.0)
    gp, run = fitted(rows, box, run.part(0.0, 0.8)), run.part(0.8, 1.0, STAGE)
    teacher = within(gp, limits.EXACT_ROWS, box, run)
    review = _naming(teacher.review(box, run), found)
    review = _advised(review, rows, stated is None, units, output, data.output_names[output], run)
    review = judged(review, gp.prior, rows.y, can_be_fitted(rows.y))
    return Teaching(teacher, review, teacher.lean(), ids if teacher.rows else NO_POSITIONS)


def _without_rows(noise: float, box: Box, run: Run) -> Teaching:
    prior, used, _ = guess_prior(box, run.options, noise)
    none = Rows(np.empty((0, len(box.inputs))), np.empty(0), np.empty(0))
    teacher = ExactTeacher(
        prior=prior, data=none, noise_variance=used, fitted_noise=used * bool(np.isnan(noise))
    )
    return Teaching(teacher, judged(teacher.review(box, run), prior, none.y, False), teacher)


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


def with_observations(revision: Revision, seen: Observations, output: int, run: Run) -> Teaching:
    """`seen` is in the GP's units."""
    model, refit, robust = revision.model, revision.refit, run.options.robust
    kept, before, box = model.teachers[output], model.reports[output], model.box
    # A given GP keeps the form of its kernel and its mean, which a fit from scratch would choose.
    from_scratch = revision.from_scratch and before.fitted is not None
    observed, positions = seen.rows(output, np.nan), seen.of_output(output)

    def outlying(teacher: Teacher) -> Mask:
        none = np.zeros(len(observed.y), bool)
        if not robust or before.fitted is False:  # A kernel that is a guess can judge no row.
            return none
        return finding.among_observations(teacher.lean(), observed, box, run)

    out = outlying(kept)
    if refit:
        fitting = run.part(0.0, 0.8, "fitting the teacher")
        if from_scratch and isinstance(kept, ExactTeacher):
            kept = kept.fitted_from_scratch(observed[~out], box, fitting)
        else:
            afresh = is_afresh(model, before, seen)
            kept = kept.refitted(observed[~out], box, fitting, afresh=afresh)
        if out.any():  # The new hyperparameters may explain what the old ones could not.
            out &= outlying(kept)
    run, noise = run.part(0.8, 1.0, STAGE), np.nan_to_num(observed.noise, nan=kept.noise_variance)
    teacher = within(
        kept.observing(replace(observed, noise=noise)[~out]), limits.SPEC_ROWS, box, run
    )
    review, rows = teacher.review(box, run, before), teacher.rows
    if refit and rows and len(rows.y) and before.fitted is not None:
        is_fitted, name = bool(getattr(kept, "fitted_noise", 0)), model.output_names[output]
        review = _advised(review, rows, is_fitted, model.units, output, name, run)
    else:
        # Outlying rows are looked for again below, since they may have been forgotten.
        review = review.cautioned(one for one in before.cautions if one != _OUTLYING_ROWS)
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
    if rows and teacher.prior and before.fitted is not None:
        is_fitted = (before.fitted and not from_scratch) or (refit and can_be_fitted(rows.y))
        review = judged(review, teacher.prior, rows.y, is_fitted)
    return Teaching(teacher, review, kept, misfits=misfits_among(positions[~out], [review]))


def is_afresh(model: Distillation, before: TeacherReport, seen: Observations) -> bool:
    """Whether a refit chooses the kernel anew: once the table has doubled, at each power of 2."""
    then, now = (model.ledger.table + count for count in (model.ledger.fitted, len(seen)))
    doubled = now.bit_length() > then.bit_length() and now >= 2 * model.ledger.table
    return before.fitted is False or bool(before.fitted and doubled)


def misfits_among(positions: NDArray[np.intp], reviews: Sequence[Review]) -> NDArray[np.intp]:
    """Of the observations that are the reviewed teacher's last rows."""
    marks = [one.misfits for one in reviews if one.misfits is not None]
    if not marks or not len(positions):
        return positions
    return np.asarray(positions[np.any(marks, axis=0)[-len(positions) :]])


def can_be_fitted(y: Floats) -> bool:
    return len(y) >= FEWEST_ROWS_TO_FIT and bool(np.ptp(y))


def _naming(review: Review, found: Outliers | None) -> Review:
    warnings = review.warnings
    if found and (found.count or found.observations):
        warnings = (f"left out as outlying: {found}", *warnings)
    report = review.report.model_copy(update={"outliers": found})
    return replace(review, report=report, warnings=warnings)


def judged(review: Review, prior: Prior, y: Floats, is_fitted: bool) -> Review:
    """With the warnings about a teacher of a dataset, whose rows have `y`."""
    review = replace(review, report=review.report.model_copy(update={"fitted": is_fitted}))
    review = review.warned(_concerns(review, prior, y))
    if is_fitted and review.shows_outliers and review.report.outliers is None:
        return review.cautioned([_OUTLYING_ROWS])
    return review


def _concerns(review: Review, prior: Prior, y: Floats) -> Iterator[str]:
    if not len(y):
        yield "there are no rows, so the model is its prior: its mean and its std are guesses"
        return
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
    elif not review.report.fitted:
        yield "the kernel still has its starting values, so the std is a guess; refit to fit it"


def _advised(
    review: Review, rows: Rows, noise_is_fitted: bool, units: Units, j: int, name: str, run: Run
) -> Review:
    """With cautions about the scales or the noise of output `j`."""
    items, names = units.inputs.items, [*units.inputs.names, name]
    columns = [i for i in units.inputs.numeric if not (items[i].log or items[i].date)]
    columns += [len(items)] * (not units.logs[j])
    logs = [
        f"{brief(names[i])} spans decades, and the GP would fit its logarithm far better; "
        "list it in `log`"
        for i in better_as_logs(rows, columns, units.box, run)
    ]
    if logs:
        return replace(review, shows_outliers=False).cautioned(logs)  # They would explain both.
    if review.unevenness and noise_is_fitted:
        return review.cautioned([_advice_on_noise(review.unevenness, units.box)])
    return review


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
