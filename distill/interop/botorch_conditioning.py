"""Conditions a model on BoTorch's batches of rows, in torch, so that autograd reaches them."""

from typing import NamedTuple, Self

import torch

from distill.posterior.base import RESOLUTION


class FantasyRows(NamedTuple):
    """Latent observations: `x` is `... x k x d`, and `y` and `noise` are `... x k x p`.

    Their batch shapes broadcast. Fantasies differ only in `y`, so they share a factorisation.
    """

    x: torch.Tensor
    y: torch.Tensor
    noise: torch.Tensor

    @property
    def batch_shape(self) -> torch.Size:
        return torch.Size(torch.broadcast_shapes(*(part.shape[:-2] for part in self)))

    def followed_by(self, later: "FantasyRows") -> Self:
        return type(self)(*map(stacked, self, later))

    def select(self, outputs: list[int]) -> Self:
        return type(self)(self.x, self.y[..., outputs], self.noise[..., outputs])

    def condition(
        self, output: int, mean: torch.Tensor, covariance: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Given the joint moments at `x` and q more points, return those of the q given `y`."""
        k = self.x.shape[-2]
        own = covariance[..., :k, :k]
        least = RESOLUTION * covariance.diagonal(dim1=-2, dim2=-1)[..., :k].amax(-1, keepdim=True)
        noise = torch.maximum(self.noise[..., output], least)
        root = torch.linalg.cholesky(own + torch.diag_embed(noise))
        whitened, weights = (
            torch.linalg.solve_triangular(root, right, upper=False)
            for right in (covariance[..., :k, k:], (self.y[..., output] - mean[..., :k])[..., None])
        )
        mean = mean[..., k:] + (whitened.mT @ weights)[..., 0]
        covariance = covariance[..., k:, k:] - whitened.mT @ whitened
        return mean, covariance.expand(*mean.shape, mean.shape[-1])


def stacked(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Concatenate the rows of both, in every batch."""
    batch = torch.broadcast_shapes(first.shape[:-2], second.shape[:-2])
    return torch.cat([one.expand(*batch, *one.shape[-2:]) for one in (first, second)], dim=-2)
