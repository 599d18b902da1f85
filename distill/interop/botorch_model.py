"""A distilled model behind BoTorch's `Model` interface."""

from collections.abc import Sequence
from typing import Any

import torch
from botorch.models.model import Model
from botorch.posteriors.gpytorch import GPyTorchPosterior
from gpytorch.distributions import MultitaskMultivariateNormal, MultivariateNormal
from linear_operator.operators import DenseLinearOperator

from distill.errors import InvalidInput
from distill.ops import NUMPY, Floats
from distill.posterior.base import Posterior
from distill.posterior.box import Box
from distill.training.torch_ops import TorchOps

# Of each variance, so that a batch with a repeated point can be factorised at any scale of y.
_NUGGET = 1e-9


class BoTorchModel(Model):  # type: ignore[misc]
    """Computes in float64 torch, on the device of the points, so autograd reaches them."""

    def __init__(self, posteriors: Sequence[Posterior[Any]], noise: Floats, box: Box) -> None:
        super().__init__()
        self._posteriors, self._noise, self._box = posteriors, noise, box
        # Each keeps tensors, and autograd cannot use those that were made in inference mode.
        self._ops: dict[tuple[torch.device, bool], TorchOps] = {}

    @property
    def num_outputs(self) -> int:
        return len(self._posteriors)

    @property
    def batch_shape(self) -> torch.Size:
        return torch.Size()

    def subset_output(self, idcs: list[int]) -> "BoTorchModel":
        return BoTorchModel([self._posteriors[i] for i in idcs], self._noise[idcs], self._box)

    def posterior(
        self,
        X: torch.Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | torch.Tensor = False,
        posterior_transform: Any = None,
    ) -> Any:
        """The joint posterior of each batch of `X`: `... x q x d`."""
        d = len(self._box.inputs)
        if X.ndim < 2 or X.shape[-1] != d:
            raise InvalidInput(f"X: expected ... x q x {d}, got {tuple(X.shape)}")
        if not X.isfinite().all():
            raise InvalidInput("X: expected finite numbers, got NaN or infinity")
        xp = self._ops.setdefault((X.device, torch.is_inference_mode_enabled()), TorchOps(X.device))
        inside = not self._box.excess(NUMPY, xp.numpy(X)).any()
        if not isinstance(observation_noise, torch.Tensor):
            observation_noise = xp.constant(self._noise * bool(observation_noise))
        noise = torch.as_tensor(observation_noise).expand(*X.shape[:-1], self.num_outputs)
        normals = []
        for i in range(self.num_outputs) if output_indices is None else output_indices:
            at = self._posteriors[i].at(xp, X.double(), inside=inside)
            diagonal = (1 + _NUGGET) * at.variance[..., 0] + noise[..., i]
            if X.shape[-2] == 1:
                covariance = diagonal[..., None]
            else:
                covariance = self._posteriors[i].covariance(xp, at, at)
                covariance = covariance.diagonal_scatter(diagonal, dim1=-2, dim2=-1)
            lazy = DenseLinearOperator(covariance.to(X.dtype))
            normals.append(MultivariateNormal(at.mean[..., 0].to(X.dtype), lazy))
        joint = normals[0]
        if len(normals) > 1:
            joint = MultitaskMultivariateNormal.from_independent_mvns(normals)
        posterior = GPyTorchPosterior(joint)
        if posterior_transform is None:
            return posterior
        return posterior_transform(posterior=posterior, X=X)
