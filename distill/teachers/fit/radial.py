"""Gram matrices of kernels that depend on a distance alone, with their derivatives by hand.

Autograd makes some thirty passes over an n x n matrix for such a kernel, which take longer than
factorising it. Each profile below overwrites the squared distances `s`, and returns the kernel's
values, and a matrix and a factor whose product is their derivative by `s`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Profile = Callable[[Tensor], tuple[Tensor, Tensor, float]]

_FAR = 80.0  # exp(-80) is as good as 0, and denormal numbers slow a factorisation several times.
_COINCIDENT = 1e-6  # Shorter distances are the rounding error of an expanded square.


def gaussian(s: Tensor) -> tuple[Tensor, Tensor, float]:
    """`exp(-s)`."""
    value = s.clamp_(0, _FAR).neg_().exp_()
    return value, value, -1.0


def matern(s: Tensor, nu: float) -> tuple[Tensor, Tensor, float]:
    """With `t = sqrt(s)`: `exp(-t)` times `1`, `1 + t` or `1 + t + s / 3`."""
    t = s.clamp_(0, _FAR**2).sqrt_()
    decay = t.neg().exp_()
    if nu == 0.5:
        return decay, torch.where(t > _COINCIDENT, decay / t, 0.0), -1 / 2
    if nu == 1.5:
        return torch.addcmul(decay, decay, t, out=t), decay, -1 / 2
    linear = decay * t
    slope = decay.add_(linear)
    return torch.addcmul(slope, linear, t, value=1 / 3, out=t), slope, -1 / 6


def logarithm(s: Tensor) -> tuple[Tensor, Tensor, float]:
    """`log(1 + s)`."""
    base = s.clamp_(min=0).add_(1)
    return base.log(), base.reciprocal_(), 1.0


def gram(z: Tensor, profile: Profile) -> Tensor:
    """`profile(|z_i - z_j|^2)` for `z`: n x d."""
    result: Tensor = _Gram.apply(z - z.detach().mean(0), profile)  # type: ignore[no-untyped-call]
    return result


class _Gram(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, z: Tensor, profile: Profile) -> Tensor:
        norms = z.square().sum(1, keepdim=True)
        ones = torch.ones_like(norms)
        squared = torch.cat([-2 * z, norms, ones], 1) @ torch.cat([z, ones, norms], 1).T
        value, slope, context.factor = profile(squared.fill_diagonal_(0))
        context.save_for_backward(z, slope)
        return value

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        z, slope = context.saved_tensors
        weights = (gradients[0] * slope).fill_diagonal_(0)
        padded = torch.cat([z, torch.ones_like(z[:, :1])], 1)
        sums = weights @ padded + (padded.T @ weights).T
        return 2 * context.factor * (sums[:, -1:] * z - sums[:, :-1]), None
