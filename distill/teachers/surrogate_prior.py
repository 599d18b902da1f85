"""Estimates a rough prior for a teacher without a kernel.

Its students take their scales from it.
"""

import math
from collections.abc import Callable

import numpy as np

from distill.backends.ops import Floats
from distill.domain.domain import Domain
from distill.gp.kernels import Categorical, Kernel, Matern, Product
from distill.gp.prior import OutputScaling, Prior

_PROBES = 64  # The median over this many points need only be right to a factor of two.
_STEP = 0.01  # This share of an input's range is under any lengthscale that a student could follow.
_LONGEST = 100.0  # An input that changes nothing gets a lengthscale of this many times its range.
_TINY = 1e-300


def estimate_prior(
    joint: Callable[[Floats], tuple[Floats, Floats]],
    means: Floats,
    variances: Floats,
    domain: Domain,
    rng: np.random.Generator,
) -> Prior:
    """Return a Matern 5/2 prior whose correlation falls over a short step as the teacher's does.

    Over a step `h`, that kernel's correlation falls by `5 h^2 / (6 lengthscale^2)`. The prior
    answers outside the bounds, so its variance covers all the `means` and `variances` that the
    teacher was seen to give.

    Args:
        joint: the teacher's means and covariances for groups of points, as in `Teacher.joint`.
    """
    inputs = domain.inputs
    x = domain.uniform(_PROBES, rng)
    width = np.where(domain.high > domain.low, domain.high - domain.low, 1.0)
    lengthscales = []
    for i in inputs.numeric:
        moved = x + _STEP * width * (np.arange(len(inputs)) == i)
        covariance = joint(np.stack([x, moved], axis=1))[1]
        stds = np.sqrt(covariance[:, 0, 0] * covariance[:, 1, 1]).clip(_TINY)
        fall = max(1 - np.median(covariance[:, 0, 1] / stds), (_STEP / _LONGEST) ** 2)
        lengthscales.append(_STEP * width[i] * math.sqrt(5 / 6 / fall))
    parts: list[Kernel] = [Categorical()] if inputs.categorical else []
    if lengthscales:
        parts.append(Matern(nu=2.5, lengthscale=tuple(lengthscales)))
    shift = float(np.median(means))
    output = OutputScaling(shift=shift, scale=math.sqrt(np.max((means - shift) ** 2 + variances)))
    return Prior(kernel=Product(kernels=tuple(parts)), output_scaling=output).resolve(inputs, "")
