"""Checks on a whole model that was read from a file, beyond those on each of its arrays."""

import numpy as np

from distill import limits
from distill.backends.numpy_ops import NUMPY
from distill.data.numbers import LARGEST
from distill.errors import BadFile
from distill.gp.rows import count_distinct
from distill.pipeline.distillation import Distillation
from distill.runtime.runner import Runtime

_LARGEST_MEAN = 1e150  # Conditioning squares a residual, which must stay finite.


def require_sound(model: Distillation) -> None:
    """Refuse a model that training could not have made, before it is first used."""
    _require_teachers_within_limits(model)
    with np.errstate(all="ignore"):
        finite = _answers_are_finite(model)
    if not finite:
        raise BadFile("the model file is not valid: its answers at its own bounds are not finite")


def _require_teachers_within_limits(model: Distillation) -> None:
    """A file holds n rows, but their kernel matrix takes n^2 numbers once it is needed."""
    for i, teacher in enumerate(model.factorised):
        x = teacher.rows.x if teacher.rows else teacher.support
        if len(x) > limits.SPEC_ROWS and count_distinct(x, limits.SPEC_ROWS) is None:
            raise BadFile(
                "the model file is not valid: its teacher's distinct rows are over the limit of "
                f"{limits.SPEC_ROWS:,}"
            )
        # A teacher that is reported to have no rows is factorised as soon as the model is made.
        if i in model.unscaled and len(x):
            raise BadFile("the model file is not valid: its 'report' does not fit its teacher")


def _answers_are_finite(model: Distillation) -> bool:
    """Ask the students at two corners of the bounds, at their centre, and just outside them.

    The answers are in the GP's units, since the exponential of a log output may rightly overflow.
    Pending observations are left out, so that a bad one cannot keep a user from opening the model.
    """
    box, posteriors = model.box, [student.posterior for student in model.students]
    x = np.stack([box.low, box.high, (box.low + box.high) / 2, box.high + box.margin / 2])
    x = x.clip(-LARGEST, LARGEST)  # No larger point is taken.
    x[2:, list(box.inputs.categorical)] = 0.0
    mean, variance = Runtime(posteriors, box).run(x)[:2]
    if not ((np.abs(mean) <= _LARGEST_MEAN).all() and np.isfinite(variance).all()):
        return False
    # A network's correlations have weights of their own, which no mean or variance reads.
    for posterior in (one.each[0] for one in posteriors):
        at = posterior.at(NUMPY, x)
        if not np.isfinite(posterior.covariance(NUMPY, at, at)).all():
            return False
    return True
