"""The last resort for a student that is still overconfident somewhere: raising its variance."""

from dataclasses import replace

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.nn.layers import Layer
from distill.posterior.corrected import CorrectedPosterior
from distill.students.criteria import LEAST_RATIO
from distill.students.distillation_data import DistillationData

_SAFE_RATIO = 1.03 * LEAST_RATIO  # This leaves room for rounding, and for a longer search.
_SHARES = np.linspace(1, 0.7, 31)  # These shares of the correction are tried.
_MOST_SHIFT = 0.5  # A student whose log variance must rise by more is left for the gate to refuse.


def made_cautious(
    student: CorrectedPosterior, worst: Floats, data: DistillationData
) -> CorrectedPosterior:
    """Replace the correction c by `share c + shift`, so that the std is safe at the `worst` points.

    A smaller share moves the student towards its sparse GP, which is never overconfident. That
    mends the deep dips and hardly changes the rest. The pair with the least KL is taken.
    """
    errors, points = data.oracle.targets(worst, data.run), data.validation.points

    def corrected(x: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the mean, the variance, and what each share adds to the log variance."""
        mean, variance = student.moments(x)
        blocks = (student.sparse(NUMPY, x[rows], inside=True) for rows in student.blocks(len(x)))
        sparse = student.sparse.std**2 * np.concatenate([at.variance[:, 0] for at in blocks])
        return mean, variance, np.outer(1 - _SHARES, np.log(sparse / variance))

    _, variance, added = corrected(errors.x)
    needed = 2 * np.log(_SAFE_RATIO / errors.std_ratio(variance))
    if not needed.max() > 0:
        return student
    shifts = (needed - added).max(axis=1).clip(0)
    mean, variance, added = corrected(points.x)
    kls = [
        max(data.validation.mean_kls(mean, variance * np.exp(one)))
        for one in added + shifts[:, None]
    ]
    best = int(np.argmin(kls))
    *hidden, (weight, bias) = student.layers
    is_correction = np.eye(len(bias))[0]
    scale = 1 + (_SHARES[best] - 1) * is_correction
    head = weight * scale, bias * scale + min(shifts[best], _MOST_SHIFT) * is_correction
    return replace(
        student, layers=(*hidden, Layer(*(a.astype(np.float32).astype(float) for a in head)))
    )
