"""The training loss: the functional KL alone. Labels reach a student only forward its teacher.

The KL of a group of points is least when each point has the teacher's mean and variance, and the
group has its correlations. So the two are learned one after the other.
"""

import numpy as np
import torch

from distill.backends.ops import Floats, Tensor
from distill.students.descent import robust_loss

# Added to both correlation matrices, as a measurement's noise would be. Nearby points make a group
# almost singular, and the KL would otherwise care only for their tiny differences.
_NUGGET = 0.3
# The log of a ratio of variances is capped here, so that the ratio is finite in float32.
_LARGEST_LOG_RATIO = 30.0


def marginal_kl(error: Tensor, log_variance: Tensor, teachers: Tensor) -> Tensor:
    """Return the loss for KL(student || teacher) at single points, from their log variances."""
    log_ratio = (log_variance - teachers).clamp(max=_LARGEST_LOG_RATIO)
    return robust_loss(
        (error * error * torch.exp(-teachers) + torch.expm1(log_ratio) - log_ratio) / 2
    )


def whiteners(correlation: Floats) -> Floats:
    """Return the inverse square roots of the teacher's G x g x g correlations, for `joint_kl`."""
    identity = np.eye(correlation.shape[-1])
    values, vectors = np.linalg.eigh(correlation * (1 - identity) + identity)
    return np.asarray(vectors.mT / np.sqrt(np.maximum(values, 0) + _NUGGET)[..., None])


def joint_kl(correlation: Tensor, whitener: Tensor) -> Tensor:
    """Return the loss for the KL a point, within groups whose means and variances already agree."""
    g = correlation.shape[-1]
    nugget = _NUGGET * torch.eye(g, dtype=whitener.dtype, device=whitener.device)
    white = whitener @ (correlation + nugget) @ whitener.mT
    trace = white.diagonal(dim1=-2, dim2=-1).sum(-1)
    return robust_loss((trace - g - torch.linalg.slogdet(white).logabsdet) / (2 * g))
