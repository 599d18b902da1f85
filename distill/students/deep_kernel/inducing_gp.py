"""A deep kernel's GP during training: a small, standardised GP on pseudo-observations."""

from typing import NamedTuple

import torch

from distill.backends.ops import Ops, Tensor
from distill.gp.prior import OutputScaling
from distill.posterior.base import VARIANCE_FLOOR
from distill.posterior.deep_kernel import deep_kernel_prior
from distill.posterior.kernel import KernelPosterior
from distill.posterior.whitening import whiten_prior


class InducingGP(NamedTuple):
    """The pseudo-observations `points`, `values` and `noise`, and the GP's hyperparameters."""

    points: Tensor
    values: Tensor
    noise: Tensor
    mean: Tensor
    variance: Tensor
    alpha: Tensor

    def answers(self, z: Tensor, groups: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the mean and the variance at `z`, and the correlations within `groups`."""
        m, n = len(self.points), len(z)
        kernel = self._kernel(torch.cat([self.points, z, groups.flatten(0, 1)]), self.points)
        factor = torch.linalg.cholesky_ex(kernel[:m] + torch.diag(self.noise)).L
        right = torch.cat([kernel[m:], self.values[None] - self.mean])
        solved = torch.linalg.solve_triangular(factor, right.T, upper=False).T
        single, grouped, weights = (
            solved[:n],
            solved[n:-1].unflatten(0, groups.shape[:2]),
            solved[-1],
        )
        floor = VARIANCE_FLOOR * self.variance
        variance = (self.variance - single.square().sum(1)).clamp(min=floor)
        covariance = self._kernel(groups, groups) - grouped @ grouped.mT
        std = covariance.diagonal(dim1=1, dim2=2).clamp(min=floor).sqrt()
        return self.mean + single @ weights, variance, covariance / std[:, None] / std[..., None]

    def posterior(self, xp: Ops, standard: OutputScaling) -> KernelPosterior:
        """Convert this GP to a `KernelPosterior`, with the standardisation undone."""
        points, values, noise, mean, variance, alpha = map(xp.numpy, self)
        shift, scale = standard.shift, standard.scale
        output = OutputScaling(shift=shift + scale * mean, scale=scale * variance**0.5)
        prior = deep_kernel_prior(points.shape[1], float(alpha), output)
        whitener, noise = whiten_prior(prior, points, scale**2 * noise)
        weights = scale * (values - mean) @ whitener
        return KernelPosterior(prior, points, noise, whitener, weights, whitener[:, :0])

    def _kernel(self, a: Tensor, b: Tensor) -> Tensor:
        """Evaluate the kernel of `deep_kernel_prior`.

        Expanding the square makes autograd far cheaper.
        """
        squared = a.square().sum(-1)[..., None] + b.square().sum(-1)[..., None, :] - 2 * a @ b.mT
        decay = torch.log1p(squared.clamp(min=0) / (2 * self.alpha))
        return self.variance * torch.exp(-self.alpha * decay)
