"""Checks a whole model that was read from a file, beyond the checks on each of its arrays."""

import numpy as np

from distill import limits
from distill.backends.numpy_ops import NUMPY
from distill.data.levels import has_known_levels
from distill.data.numbers import LARGEST
from distill.errors import BadFile, InvalidInput
from distill.formats import model_file
from distill.gp.rows import count_distinct
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.pipeline.state import ModelState
from distill.runtime.runner import Runtime

_LARGEST_MEAN = 1e150  # Conditioning squares a residual, which must stay finite.


def load_checked(data: bytes) -> ModelState:
    """Read a model file that a user has supplied, and apply every check."""
    try:
        model, observations = model_file.loads(data)
        require_sound(model)
        require_matching(model, observations)
        return ModelState(model, observations)
    except OverflowError:  # Python's own floats raise this where NumPy's give infinity.
        raise BadFile("the model file is not valid: its numbers overflow") from None


def require_sound(model: Distillation) -> None:
    """Refuse a model that training could not have made, before it is first used."""
    _require_teachers_within_limits(model)
    with np.errstate(all="ignore"):
        finite = _answers_are_finite(model)
    if not finite:
        raise BadFile("the model file is not valid: its answers at its own bounds are not finite")


def require_matching(model: Distillation, observations: Observations) -> None:
    """Refuse stored observations that `observe` would not have accepted for this model."""
    if not _observations_match(model, observations):
        raise BadFile("the model file is not valid: its observations do not fit the rest")


def _observations_match(model: Distillation, observations: Observations) -> bool:
    inputs, x, y = model.domain.inputs, observations.x, observations.y
    if not 0 <= len(observations) - model.distilled <= limits.PENDING_OBSERVATIONS:
        return False
    if (x.shape[1], y.shape[1]) != (len(inputs), len(model.output_names)):
        return False
    kept = ~model.row_index.is_forgotten(observations)  # A later logarithm may rule the others out.
    try:
        inputs.require_positive(x[kept], "x")
        model.likelihoods.require_possible(y[kept], model.output_names, "y")
    except InvalidInput:
        return False
    gaps = np.isnan(y[kept & ~observations.only_failed])
    # Each other row measures something, and measures all of a group's outputs or none.
    shared = (gaps[:, group.columns] for group in model.groups if len(group.columns) > 1)
    is_partial = any((own.any(axis=1) != own.all(axis=1)).any() for own in shared)
    return has_known_levels(x, inputs) and not is_partial and not gaps.all(axis=1).any()


def _require_teachers_within_limits(model: Distillation) -> None:
    """Refuse too many rows. A file holds n of them, but their kernel matrix takes n^2 numbers."""
    for group in model.groups:
        teacher = group.teacher
        x = teacher.rows.x if teacher.rows else teacher.support
        if len(x) > limits.SPEC_ROWS and count_distinct(x, limits.SPEC_ROWS) is None:
            raise BadFile(
                "the model file is not valid: its teacher's distinct rows are over the limit of "
                f"{limits.SPEC_ROWS:,}"
            )
        # A teacher that is recorded as having no rows is factorised as soon as the model is made.
        if group.has_no_scale and len(x):
            raise BadFile("the model file is not valid: its 'fit' contradicts its teacher")


def _answers_are_finite(model: Distillation) -> bool:
    """Ask the students at two corners of the bounds, at their centre, and just outside them.

    The answers are latent, since the exponential of a log output may rightly overflow.
    Pending observations are left out, so that a bad one cannot keep a user from opening the model.
    """
    domain = model.domain.transformed
    posteriors = [group.student.posterior for group in model.groups]
    x = np.stack(
        [domain.low, domain.high, (domain.low + domain.high) / 2, domain.high + domain.margin / 2]
    )
    x = x.clip(-LARGEST, LARGEST)  # No larger point is taken.
    x[2:, list(domain.inputs.categorical)] = 0.0
    mean, variance = Runtime.latent(posteriors, domain).run(x)[:2]
    if not ((np.abs(mean) <= _LARGEST_MEAN).all() and np.isfinite(variance).all()):
        return False
    # A network's correlations have weights of their own, which no mean or variance reads.
    for posterior in (one.outputs[0] for one in posteriors):
        at = posterior.marginals(NUMPY, x)
        if not np.isfinite(posterior.covariance(NUMPY, at, at)).all():
            return False
    return True
