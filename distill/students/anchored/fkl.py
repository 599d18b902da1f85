"""The training loss: the functional KL alone. Labels reach a student only through its teacher.

The KL of a group of points is least when each point has the teacher's mean and variance, and the
group has its correlations. So the two are learned one after the other.
"""

import numpy as np
import torch

from distill.backends.ops import Floats, Tensor
from distill.students.descent import tamed

# Added to both correlation matrices, as a measurement's noise would be. Nearby points make a group
# almost singular, and the KL would otherwise care only for their tiny differences.
_NUGGET = 0.3
_LARGEST_LOG_RATIO = 30.0  # Of two variances, whose ratio must be finite in float32.


def marginal_kl(error: Tensor, log_variance: Tensor, teachers: Tensor) -> Tensor:
    """KL(student || teacher) at single points, from the logarithm of each one's variance."""
    log_ratio = (log_variance - teachers).clamp(max=_LARGEST_LOG_RATIO)
    return tamed((error * error * torch.exp(-teachers) + torch.expm1(log_ratio) - log_ratio) / 2)


def whiteners(correlation: Floats) -> Floats:
    """For G x g x g correlations of the teacher's, what `joint_kl` needs of them."""
    identity = np.eye(correlation.shape[-1])
    values, vectors = np.linalg.eigh(correlation * (1 - identity) + identity)
    return np.asarray(vectors.mT / np.sqrt(np.maximum(values, 0) + _NUGGET)[..., None])


def joint_kl(correlation: Tensor, whitener: Tensor) -> Tensor:
    """KL(student || teacher) a point, within groups whose means and variances agree."""
    g = correlation.shape[-1]
    nugget = _NUGGET * torch.eye(g, dtype=whitener.dtype, device=whitener.device)
    white = whitener @ (correlation + nugget) @ whitener.mT
    trace = white.diagonal(dim1=-2, dim2=-1).sum(-1)
    return tamed((trace - g - torch.linalg.slogdet(white).logabsdet) / (2 * g))
