"""Raises a network's std where a search found it too low, at the least cost elsewhere."""

from dataclasses import replace

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.nn.layers import Layer, network
from distill.posterior.corrected import CorrectedPosterior
from distill.posterior.sparse import TINY
from distill.students.criteria import SAFE_RATIO
from distill.students.targets import Targets
from distill.students.weights import rounded

_SHRINKAGES = np.linspace(0, 1, 201)  # A finer grid would lower the KL by next to nothing.


def made_cautious(
    student: CorrectedPosterior, inputs: Floats, targets: Targets, sample: Floats
) -> tuple[CorrectedPosterior, Floats]:
    """Return a student whose std is safe at `targets`, and its ratios to the teacher's there.

    `inputs` are what the network reads at the targets, and `sample` at ordinary points.
    """
    correction, usual = (
        network(NUMPY, one, student.layers, student.activation)[:, 0] for one in (inputs, sample)
    )
    variance = student.sparse.std**2 * np.exp(inputs[:, 0] + correction)
    ratios = targets.std_ratio(variance)
    if not ratios.min() < SAFE_RATIO:
        return student, ratios
    safe = SAFE_RATIO**2 * targets.variance - targets.floor
    shrinkage, shift = least_change(correction, np.log(np.maximum(safe / variance, TINY)), usual)
    *hidden, (weight, bias) = student.layers
    first = np.eye(len(bias))[0]  # A second output corrects the mean, and stays as it is.
    kept = 1 - shrinkage * first
    layers = rounded([*hidden, Layer(weight * kept, bias * kept + shift * first)])
    raised = variance * np.exp(shift - shrinkage * correction)
    return replace(student, layers=layers), targets.std_ratio(raised)


def least_change(correction: Floats, shortage: Floats, usual: Floats) -> tuple[float, float]:
    """Return the shrinkage s and the shift b that replace a correction c by `(1 - s) c + b`.

    Each `correction` then rises by at least its `shortage`. Shrinking mends a dip at which c is far
    below its `usual` values, and shifting mends any other. A change of d in the log variance adds a
    KL of about `d^2 / 4`, so the pair is taken with the least mean of `(b - s usual)^2`.
    """
    shifts = np.array([np.max(shortage + one * correction) for one in _SHRINKAGES])
    best = np.square(shifts[:, None] - _SHRINKAGES[:, None] * usual).mean(axis=1).argmin()
    return float(_SHRINKAGES[best]), float(shifts[best])
