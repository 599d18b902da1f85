"""The training loss: the functional KL alone. Labels reach a student only through its teacher.

The KL between the joint Gaussians of several points has three parts that can be fitted apart: the
KL at each point; a term in the slope of the log variance, from points that are very close; and a
term in the correlations, from points that are further apart.
"""

import numpy as np
import torch

from distill.backends.ops import Floats, Tensor
from distill.students.slopes import FLAT

# With this weight, a slope's relative error of 0.2 costs as much as a KL of 0.006.
_SLOPE_WEIGHT = 0.15
# A slope's error is relative to the slope, but to no less than about this share of the usual one.
_LEAST_SLOPE = 0.2
# Added to both correlation matrices, as a measurement's noise would be. Nearby points make a group
# almost singular, and the KL would otherwise care only for their tiny differences.
_NUGGET = 0.05
# The log of a ratio of variances is capped here, so that the ratio is finite in float32.
_LARGEST_LOG_RATIO = 30.0
# A point counts twice if its log variance is this much too low, and more beyond. An optimizer seeks
# out overconfidence, so such points weigh more among the measurement points.
_TOLERABLE_SHORTAGE = 0.2


def marginal_kl(error: Tensor, log_ratio: Tensor) -> Tensor:
    """Return the loss at each point. `error` is the mean's, in the teacher's stds."""
    log_ratio = log_ratio.clamp(max=_LARGEST_LOG_RATIO)
    kl = (error * error + torch.expm1(log_ratio) - log_ratio) / 2
    emphasis = 1 + (log_ratio.detach().clamp(-1, 0) / _TOLERABLE_SHORTAGE).square()
    return _robust(kl * emphasis)


def slope_scales(slopes: Floats) -> Floats:
    """Return what the errors of N x K `slopes` are relative to."""
    least = max(_LEAST_SLOPE * np.median(np.linalg.norm(slopes, axis=1)), FLAT)
    return np.asarray(np.hypot(np.linalg.norm(slopes, axis=1), least))


def slope_kl(errors: Tensor, scales: Tensor) -> Tensor:
    """Return the loss for N x K errors in the slopes of the log variance."""
    return _SLOPE_WEIGHT * _robust((errors / scales[:, None]).square().sum(1)).mean()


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
    return _robust((trace - g - torch.linalg.slogdet(white).logabsdet) / (2 * g)).mean()


def _robust(kl: Tensor) -> Tensor:
    """Return `2 (sqrt(1 + kl) - 1)`.

    This equals the KL where that is small, and limits the gradient of the first steps' huge errors.
    """
    return 2 * ((1 + kl.clamp(min=-0.5)).sqrt() - 1)
