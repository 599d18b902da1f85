"""Bayesian linear regression: `y = phi . w + noise`, under the prior `w ~ N(0, 1 / precision)`."""

import torch

from distill.baselines.embedded import Embedded
from distill.errors import TrainingFailed
from distill.posterior.base import LastLayer
from distill.posterior.whitening import LEAST_NOISE

# These shares of the diagonal are tried in turn. Similar features need one on noise-free rows.
_JITTERS = (0.0, *(LEAST_NOISE * 10.0**power for power in range(15)))


class Regression:
    """The weights' posterior `N(mu, Sigma)`, which autograd can differentiate.

    With `Phi'` the m x n `features`, `N = noise diag(rows.variance)`, `Lambda = diag(precision)`:

        Sigma  = (Phi' N^-1 Phi + Lambda)^-1 = factor factor'
        mu     = Sigma Phi' N^-1 y
        misfit = y' N^-1 y - mu' Sigma^-1 mu

    It works in float64 whatever the features are in: float32's rounding would swamp the prior.
    """

    def __init__(
        self,
        features: torch.Tensor,
        rows: Embedded,
        log_noise: torch.Tensor,
        log_precision: torch.Tensor,
    ) -> None:
        self.rows, self.log_noise, self.log_precision = len(rows), log_noise, log_precision
        self.noise, self.precision = log_noise.exp(), log_precision.exp()
        moments = _moments(features, rows) / self.noise
        root = _cholesky(moments[:-1, :-1] + self.precision.diag())
        identity = torch.eye(len(root), dtype=root.dtype, device=root.device)
        self.factor: torch.Tensor = torch.linalg.solve_triangular(root.T, identity, upper=True)
        whitened = moments[-1, :-1] @ self.factor
        self.mean: torch.Tensor = self.factor @ whitened
        self.misfit: torch.Tensor = moments[-1, -1] - whitened @ whitened

    def predict(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the latent mean and variance for each column of `features`."""
        phi = features.double()
        loadings = self.factor.T @ phi
        return self.mean @ phi, (loadings * loadings).sum(dim=0)

    def last_layer(self) -> LastLayer:
        return LastLayer(self.mean.detach().numpy(), self.factor.detach().contiguous().numpy())


def _moments(features: torch.Tensor, rows: Embedded) -> torch.Tensor:
    """Return `[Phi, y]' diag(rows.variance)^-1 [Phi, y]`, the rows' sufficient statistics."""
    y = features.new_tensor(rows.y[None])
    weights = features.new_tensor(rows.variance**-0.5)
    design = (torch.cat([features, y]) * weights).double()
    # It equals `design @ design.T`, but takes one large product to differentiate instead of two.
    half = design @ design.detach().T
    return half + half.T - half.detach()


def _cholesky(matrix: torch.Tensor) -> torch.Tensor:
    """Return the lower Cholesky factor, with jitter if rounding has made the matrix singular."""
    root: torch.Tensor
    for jitter in _JITTERS:
        raised = matrix + jitter * matrix.detach().diagonal().diag() if jitter else matrix
        root, failed = torch.linalg.cholesky_ex(raised)
        if not failed:
            return root
    raise TrainingFailed("the network's features overflow; try another activation, or fewer layers")
