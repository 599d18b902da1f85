"""The one teacher of outputs that share a kernel: fitted to a dataset, or brought up to date."""

from typing import NamedTuple

import numpy as np

from distill import limits
from distill.data.dataset import Dataset
from distill.gp.rows import Rows
from distill.pipeline import teaching
from distill.posterior.box import Box
from distill.posterior.several import Scales
from distill.run import Run
from distill.teachers.fit.search import output_scaling_of
from distill.teachers.review import Review
from distill.teachers.shared import SharedTeacher


class Sharing(NamedTuple):
    """As `Teaching`, with a review for each output."""

    teacher: SharedTeacher
    reviews: list[Review]
    kept: SharedTeacher


def from_dataset(data: Dataset, box: Box, run: Run) -> Sharing:
    noise = np.full(len(data), np.nan if data.noise_variance is None else 0.0)
    scalings = [output_scaling_of(Rows(data.x, y, noise)) for y in data.y.T]
    scales = Scales(*np.array([(one.shift, one.scale) for one in scalings]).T)
    varying = np.ptp(data.y, axis=0) > 0  # A constant says nothing about the kernel.
    y = scales.standardised(data.y)[:, varying if varying.any() else [0]]
    gp = teaching.fitted(Rows(data.x, y, noise), box, run.part(0.0, 0.8))
    run = run.part(0.8, 1.0, teaching.STAGE)
    teacher = SharedTeacher.of(gp, data.y, scales).rescaled()
    reviews = [
        review.warned(teaching.concerns(review, output.prior, output.data.y))
        for review, output in zip(teacher.reviews(box, run), teacher.outputs, strict=True)
    ]
    return Sharing(teacher, reviews, teacher.lean())


def with_observations(
    kept: SharedTeacher, observed: Rows, refit: bool, box: Box, run: Run
) -> Sharing:
    limits.require(kept.observing(observed).unit.size, limits.SPEC_ROWS, "rows with shared_kernel")
    if refit:
        kept = kept.refitted(observed, box, run.part(0.0, 0.8, "fitting the teacher"))
    teacher, run = kept.observing(observed), run.part(0.8, 1.0, teaching.STAGE)
    return Sharing(teacher, list(teacher.reviews(box, run)), kept)
