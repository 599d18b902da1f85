"""A rough prior for a teacher that has no kernel, from which its students take their scales."""

import math

import numpy as np

from distill.backends.ops import Floats
from distill.gp.kernels import Categorical, Kernel, Matern, Product
from distill.gp.prior import OutputScaling, Prior
from distill.posterior.box import Box
from distill.run import Run
from distill.teachers.base import Teacher

_PROBES = 64  # Points in the bounds. The median over them need only be right to a factor of two.
_STEP = 0.01  # Of an input's range: within any lengthscale that a student could follow.
_LONGEST = 100.0  # Times that range, for an input that changes nothing.


def prior_of(teacher: Teacher, box: Box, run: Run) -> Prior:
    return teacher.prior or teacher.stand_in or stand_in_for(teacher, box, run.rng("stand-in"))


def stand_in_for(
    teacher: Teacher,
    box: Box,
    rng: np.random.Generator,
    probed: tuple[Floats, Floats] | None = None,
) -> Prior:
    """A Matern 5/2 kernel whose correlation falls over a short step as the teacher's own does.

    Over a step `h`, that kernel's falls by `5 h^2 / (6 lengthscale^2)`. Its variance covers the
    teacher's means and variances wherever they were `probed`, since it answers outside the bounds.
    """
    inputs, x = box.inputs, box.uniform(_PROBES, rng)
    width = np.where(box.high > box.low, box.high - box.low, 1.0)
    parts: list[Kernel] = [Categorical()] if inputs.categorical else []
    lengthscales = []
    for i in inputs.numeric:
        moved = x + _STEP * width * (np.arange(len(inputs)) == i)
        covariance = teacher.joint(np.stack([x, moved], axis=1))[1]
        correlation = covariance[:, 0, 1] / np.sqrt(covariance[:, 0, 0] * covariance[:, 1, 1]).clip(
            1e-300
        )
        fall = max(1 - np.median(correlation), (_STEP / _LONGEST) ** 2)
        lengthscales.append(_STEP * width[i] * math.sqrt(5 / 6 / fall))
    if lengthscales:
        parts.append(Matern(nu=2.5, lengthscale=tuple(lengthscales)))
    mean, variance = probed or teacher.moments(x)
    shift = float(np.median(mean))
    output = OutputScaling(shift=shift, scale=math.sqrt(np.max((mean - shift) ** 2 + variance)))
    return Prior(kernel=Product(kernels=tuple(parts)), output_scaling=output).resolve(inputs, "")
