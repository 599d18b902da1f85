"""A rough prior for a teacher that has no kernel, from which its students take their scales."""

import math

import numpy as np

from distill.gp.kernels import Categorical, Kernel, Matern, Product
from distill.gp.prior import OutputScaling, Prior
from distill.posterior.box import Box
from distill.run import Run
from distill.teachers.base import Teacher

_PROBES = 64  # Points of the support. The median over them need only be right to a factor of two.
_STEP = 0.01  # Of an input's range: within any lengthscale that a student could follow.
_LONGEST = 100.0  # Times that range, for an input that changes nothing.


def prior_of(teacher: Teacher, box: Box, run: Run) -> Prior:
    return teacher.prior or _stand_in(teacher, box, run.rng("stand-in"))


def _stand_in(teacher: Teacher, box: Box, rng: np.random.Generator) -> Prior:
    """A Matern 5/2 kernel whose correlation falls over a short step as the teacher's own does.

    Over a step `h`, that kernel's falls by `5 h^2 / (6 lengthscale^2)`.
    """
    inputs, x = box.inputs, rng.permutation(teacher.support)[:_PROBES]
    width = np.where(box.high > box.low, box.high - box.low, 1.0)
    parts: list[Kernel] = [Categorical()] if inputs.categorical else []
    lengthscales = []
    for i in inputs.numeric:
        moved = x + _STEP * width * (np.arange(len(inputs)) == i)
        covariance = teacher.joint(np.stack([x, moved], axis=1))[1]
        correlation = covariance[:, 0, 1] / np.sqrt(covariance[:, 0, 0] * covariance[:, 1, 1])
        fall = max(1 - np.median(correlation), (_STEP / _LONGEST) ** 2)
        lengthscales.append(_STEP * width[i] * math.sqrt(5 / 6 / fall))
    if lengthscales:
        parts.append(Matern(nu=2.5, lengthscale=tuple(lengthscales)))
    mean, variance = teacher.moments(x)
    output = OutputScaling(shift=mean.mean(), scale=math.sqrt(mean.var() + variance.max()))
    return Prior(kernel=Product(kernels=tuple(parts)), output_scaling=output).resolve(inputs, "")
