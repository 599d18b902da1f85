"""Batches of rows that BoTorch conditions a model on, through which autograd reaches."""

from typing import NamedTuple, Self

import torch

from distill.posterior.base import RESOLUTION


class News(NamedTuple):
    """In the GP's units: `x` is `... x k x d`; `y` and `noise` are `... x k x p`.

    Their batch shapes broadcast. Fantasies differ only in `y`, so they share a factorisation.
    """

    x: torch.Tensor
    y: torch.Tensor
    noise: torch.Tensor

    @property
    def batch_shape(self) -> torch.Size:
        return torch.Size(torch.broadcast_shapes(*(part.shape[:-2] for part in self)))

    def then(self, later: "News") -> Self:
        return type(self)(*map(stacked, self, later))

    def of(self, outputs: list[int]) -> Self:
        return type(self)(self.x, self.y[..., outputs], self.noise[..., outputs])

    def update(
        self, output: int, mean: torch.Tensor, covariance: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """From the joint moments at `x` and then q more points, to those of the q given `y`."""
        k = self.x.shape[-2]
        own = covariance[..., :k, :k]
        least = RESOLUTION * covariance.diagonal(dim1=-2, dim2=-1)[..., :k].amax(-1, keepdim=True)
        noise = torch.maximum(self.noise[..., output], least)
        root = torch.linalg.cholesky(own + torch.diag_embed(noise))
        units, weights = (
            torch.linalg.solve_triangular(root, right, upper=False)
            for right in (covariance[..., :k, k:], (self.y[..., output] - mean[..., :k])[..., None])
        )
        mean = mean[..., k:] + (units.mT @ weights)[..., 0]
        covariance = covariance[..., k:, k:] - units.mT @ units
        return mean, covariance.expand(*mean.shape, mean.shape[-1])


def stacked(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """The rows of both, in every batch."""
    batch = torch.broadcast_shapes(first.shape[:-2], second.shape[:-2])
    return torch.cat([one.expand(*batch, *one.shape[-2:]) for one in (first, second)], dim=-2)
