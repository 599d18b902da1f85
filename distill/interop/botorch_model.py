"""A distilled model behind BoTorch's `Model` interface."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from botorch.models.model import Model
from botorch.posteriors.gpytorch import GPyTorchPosterior
from botorch.posteriors.transformed import TransformedPosterior
from gpytorch.distributions import MultitaskMultivariateNormal, MultivariateNormal
from linear_operator.operators import DenseLinearOperator
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.backends.torch_ops import TorchOps
from distill.data.levels import Codes, as_indices
from distill.errors import InvalidInput
from distill.posterior.base import Posterior
from distill.posterior.units import Units
from distill.records import brief

# Of each variance, so that a batch with a repeated point can be factorised at any scale of y.
_NUGGET = 1e-9


class BoTorchModel(Model):  # type: ignore[misc]
    """Computes in float64 torch, on the device of the points, so autograd reaches them."""

    def __init__(
        self, posteriors: Sequence[Posterior[Any]], noise: Floats, units: Units, codes: Codes
    ) -> None:
        super().__init__()
        self._posteriors, self._noise, self._units, self._codes = posteriors, noise, units, codes
        self._box = units.box
        # Each keeps tensors, and autograd cannot use those that were made in inference mode.
        self._ops: dict[tuple[torch.device, bool], TorchOps] = {}

    @property
    def num_outputs(self) -> int:
        return len(self._posteriors)

    @property
    def batch_shape(self) -> torch.Size:
        return torch.Size()

    def subset_output(self, idcs: list[int]) -> "BoTorchModel":
        posteriors = [self._posteriors[i] for i in idcs]
        return BoTorchModel(posteriors, self._noise[idcs], self._of(idcs), self._codes)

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
        self._units.inputs.require_positive(xp.numpy(X), "X")
        x = self._units.seen(xp, as_indices(xp, X.double(), self._codes, d))
        outside = self._box.offset(NUMPY, xp.numpy(x)) != 0
        self._require_levels(X, outside)
        inside = not outside.any()
        stated = isinstance(observation_noise, torch.Tensor)
        if not stated:
            observation_noise = xp.constant(self._noise * bool(observation_noise))
        noise = torch.as_tensor(observation_noise).expand(*X.shape[:-1], self.num_outputs)
        chosen = list(range(self.num_outputs)) if output_indices is None else output_indices
        normals = []
        for i in chosen:
            at = self._posteriors[i].at(xp, x, inside=inside)
            added = noise[..., i]
            if stated and self._units.logs[i]:  # It is in the user's units.
                added = torch.log1p(added * torch.exp(-2 * at.mean[..., 0]))
            diagonal = (1 + _NUGGET) * at.variance[..., 0] + added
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
        if any((units := self._of(chosen)).logs):
            posterior = _in_users_units(posterior, units, TorchOps(X.device, X.dtype))
        if posterior_transform is None:
            return posterior
        return posterior_transform(posterior=posterior, X=X)

    def _of(self, outputs: Sequence[int]) -> Units:
        return replace(self._units, logs=tuple(self._units.logs[i] for i in outputs))

    def _require_levels(self, X: torch.Tensor, outside: NDArray[np.bool_]) -> None:
        for i in self._box.inputs.categorical:
            if outside[..., i].any():
                item = self._box.inputs.items[i]
                value = X[..., i].flatten()[int(outside[..., i].argmax())].item()
                expected = "one" if i in self._codes else "the index, from 0, of one"
                raise InvalidInput(
                    f"X: {brief(item.name)} takes {expected} of the levels {brief(item.levels)}, "
                    f"got {value}. To search over levels, use optimize_acqf_mixed",
                    code="unknown_level",
                )


def _in_users_units(posterior: Any, units: Units, xp: TorchOps) -> Any:
    logs = xp.constant(units.mask)
    return TransformedPosterior(
        posterior,
        sample_transform=lambda y: torch.where(logs > 0, torch.exp(y * logs), y),
        mean_transform=lambda mean, variance: units.moments(xp, mean, variance)[0],
        variance_transform=lambda mean, variance: units.moments(xp, mean, variance)[1],
    )
