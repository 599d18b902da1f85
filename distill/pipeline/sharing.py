"""The one teacher of outputs that share a kernel: fitted to a dataset, or brought up to date."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distill import limits
from distill.data.dataset import Dataset
from distill.gp.rows import Rows
from distill.pipeline import teaching
from distill.pipeline.observations import Observations
from distill.pipeline.revision import Revision
from distill.posterior.box import Box
from distill.run import Run
from distill.teachers.review import Review
from distill.teachers.shared import SharedTeacher, scales_of


class Sharing(NamedTuple):
    """As `Teaching`, with a review for each output."""

    teacher: SharedTeacher
    reviews: list[Review]
    kept: SharedTeacher
    ids: NDArray[np.intp] = teaching.NO_POSITIONS
    misfits: NDArray[np.intp] = teaching.NO_POSITIONS


def from_dataset(data: Dataset, box: Box, run: Run) -> Sharing:
    noise = np.full(len(data), np.nan if data.noise_variance is None else 0.0)
    scales = scales_of(data.y)
    varying = np.ptp(data.y, axis=0) > 0  # A constant says nothing about the kernel.
    y = scales.standardised(data.y)[:, varying if varying.any() else [0]]
    gp = teaching.fitted(Rows(data.x, y, noise), box, run.part(0.0, 0.8))
    run = run.part(0.8, 1.0, teaching.STAGE)
    teacher = SharedTeacher.of(gp, data.y, scales).rescaled()
    reviews = _judged(teacher, teaching.can_be_fitted(data.y[:, varying.argmax()]), box, run)
    return Sharing(teacher, reviews, teacher.lean(), np.arange(len(data)))


def with_observations(revision: Revision, seen: Observations, run: Run) -> Sharing:
    model, observed = revision.model, seen.rows(slice(None), np.nan)
    kept, box, before = model.shared, model.box, model.reports[0]
    assert kept is not None
    limits.require(kept.observing(observed).unit.size, limits.SPEC_ROWS, "rows with shared_kernel")
    if revision.refit:
        afresh, part = (
            teaching.is_afresh(model, before, seen),
            run.part(0, 0.8, "fitting the teacher"),
        )
        kept = kept.refitted(observed, box, part, afresh=afresh, from_scratch=revision.from_scratch)
    teacher, run = kept.observing(observed), run.part(0.8, 1.0, teaching.STAGE)
    just_fitted = revision.refit and any(map(teaching.can_be_fitted, teacher.y.T))
    still_fitted = before.fitted is not False and not revision.from_scratch
    reviews = _judged(teacher, still_fitted or just_fitted, box, run)
    misfits = teaching.misfits_among(seen.of_output(slice(None)), reviews)
    return Sharing(teacher, reviews, kept, misfits=misfits)


def _judged(teacher: SharedTeacher, is_fitted: bool, box: Box, run: Run) -> list[Review]:
    return [
        teaching.judged(review, output.prior, output.data.y, is_fitted)
        for review, output in zip(teacher.reviews(box, run), teacher.outputs, strict=True)
    ]
