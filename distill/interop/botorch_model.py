"""A distilled model behind BoTorch's `Model` interface."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from botorch.models.model import FantasizeMixin, Model
from botorch.posteriors.gpytorch import GPyTorchPosterior
from botorch.posteriors.transformed import TransformedPosterior
from botorch.sampling.pathwise.posterior_samplers import DrawMatheronPaths
from gpytorch.distributions import MultitaskMultivariateNormal, MultivariateNormal
from linear_operator.operators import DenseLinearOperator
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.backends.torch_ops import TorchOps
from distill.data.levels import Codes, as_indices
from distill.errors import InvalidInput, UnsupportedModel
from distill.gp.rows import Rows
from distill.interop.botorch_news import News, stacked
from distill.interop.botorch_paths import Paths
from distill.posterior.base import Posterior
from distill.posterior.conditioned import Conditioned
from distill.posterior.units import Units
from distill.records import brief

# Of each variance, so that a batch with a repeated point can be factorised at any scale of y.
_NUGGET = 1e-9
# Of the prior's variance. Someone who chose float32 expects to resolve no less, whatever the noise.
_LEAST_VARIANCE_IN_FLOAT32 = 1e-8


class BoTorchModel(Model, FantasizeMixin):  # type: ignore[misc]
    """Computes in float64 torch, on the device of the points, so autograd reaches them."""

    likelihood = None  # `fantasize` asks only whether it has a fixed noise for each row.

    def __init__(
        self,
        posteriors: Sequence[Posterior[Any]],
        noise: Floats,
        units: Units,
        codes: Codes,
        news: News | None = None,
    ) -> None:
        super().__init__()
        self._posteriors, self._noise, self._units, self._codes = posteriors, noise, units, codes
        self._box, self._news = units.box, news
        # Each keeps tensors, and autograd cannot use those that were made in inference mode.
        self._ops: dict[tuple[torch.device, bool], TorchOps] = {}

    @property
    def num_outputs(self) -> int:
        return len(self._posteriors)

    @property
    def batch_shape(self) -> torch.Size:
        return self._news.batch_shape if self._news else torch.Size()

    def subset_output(self, idcs: list[int]) -> "BoTorchModel":
        posteriors, news = [self._posteriors[i] for i in idcs], self._news and self._news.of(idcs)
        return BoTorchModel(posteriors, self._noise[idcs], self._of(idcs), self._codes, news)

    def condition_on_observations(
        self, X: torch.Tensor, Y: torch.Tensor, noise: torch.Tensor | None = None
    ) -> "BoTorchModel":
        """Given `Y` (`... x k x p`) at `X`. `noise` is like `Y`; by default the model's own."""
        x, xp = self._seen(X), self._xp(X)
        if Y.shape[-2:] != (X.shape[-2], self.num_outputs) or not Y.isfinite().all():
            expected = f"finite numbers, ... x {X.shape[-2]} x {self.num_outputs}"
            raise InvalidInput(f"Y: expected {expected}, got the shape {tuple(Y.shape)}")
        logs = xp.constant(self._units.mask) > 0
        if ((positive := torch.where(logs, Y.double(), 1.0)) <= 0).any():
            raise InvalidInput("Y: an output that is listed in `log` must be above 0")
        if noise is None:
            noise = xp.constant(self._noise)
        elif logs.any():
            noise = torch.where(logs, torch.log1p(noise / positive**2), noise)
        noise = noise.double().expand(*noise.shape[:-2], *Y.shape[-2:])
        news = News(x, torch.where(logs, positive.log(), Y.double()), noise)
        news = self._news.then(news) if self._news else news
        given = news if news.x.shape[-2] else None
        model = BoTorchModel(self._posteriors, self._noise, self._units, self._codes, given)
        model._ops = self._ops
        return model

    def paths(self, sample_shape: torch.Size, **_: Any) -> Paths:
        """What BoTorch's `draw_matheron_paths` gives for this model."""
        posteriors = self._posteriors
        if self._news:
            if self.batch_shape:
                raise UnsupportedModel("sample paths are not drawn from a batch of fantasies")
            x, y, noise = map(self._xp(self._news.x).numpy, self._news)
            rows = (Rows(x, y[:, j], noise[:, j]).merged() for j in range(self.num_outputs))
            posteriors = list(map(Conditioned, posteriors, rows))
        return Paths(posteriors, self._units, self._seen, sample_shape)

    def posterior(
        self,
        X: torch.Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | torch.Tensor = False,
        posterior_transform: Any = None,
    ) -> Any:
        """Return the joint posterior of each batch of `X`: `... x q x d`.

        It has the type of `X`, or float64 if an offset in y would leave float32 too few digits.
        """
        x, xp, news = self._seen(X), self._xp(X), self._news
        x = stacked(news.x, x) if news else x
        inside = not (self._box.offset(NUMPY, xp.numpy(x)) != 0).any()
        stated = isinstance(observation_noise, torch.Tensor)
        if not stated:
            observation_noise = xp.constant(self._noise * bool(observation_noise))
        noise = torch.as_tensor(observation_noise)
        noise = noise.expand(*noise.shape[:-2], X.shape[-2], self.num_outputs)
        chosen = list(range(self.num_outputs)) if output_indices is None else output_indices
        normals, dtype = [], X.dtype if X.dtype is torch.float64 or self._suits_float32 else x.dtype
        for i in chosen:
            at = self._posteriors[i].at(xp, x, inside=inside)
            mean, diagonal = at.mean[..., 0], (1 + _NUGGET) * at.variance[..., 0]
            if x.shape[-2] == 1:
                covariance = diagonal[..., None]
            else:
                covariance = self._posteriors[i].covariance(xp, at, at)
                covariance = covariance.diagonal_scatter(diagonal, dim1=-2, dim2=-1)
            if news:
                mean, covariance = news.update(i, mean, covariance)
            added = noise[..., i]
            if stated and self._units.logs[i]:  # It is in the user's units.
                added = torch.log1p(added * torch.exp(-2 * mean))
            lazy = DenseLinearOperator((covariance + torch.diag_embed(added)).to(dtype))
            normals.append(MultivariateNormal(mean.to(dtype), lazy))
        joint = normals[0]
        if len(normals) > 1:
            joint = MultitaskMultivariateNormal.from_independent_mvns(normals)
        posterior = GPyTorchPosterior(joint)
        if any((units := self._of(chosen)).logs):
            posterior = _in_users_units(posterior, units, TorchOps(X.device, dtype))
        if posterior_transform is None:
            return posterior
        return posterior_transform(posterior=posterior, X=X)

    @cached_property
    def _suits_float32(self) -> bool:
        """Whether each mean is near enough to 0 that float32 rounds it by far less than its std."""
        for posterior, noise in zip(self._posteriors, self._noise, strict=True):
            at = posterior.at(NUMPY, self._box.bounds.T)
            least = noise + _LEAST_VARIANCE_IN_FLOAT32 * posterior.magnitude(NUMPY, at)
            if (np.finfo(np.float32).eps * np.abs(at.mean) > np.sqrt(least) / 10).any():
                return False
        return True

    def _xp(self, X: torch.Tensor) -> TorchOps:
        key = (X.device, torch.is_inference_mode_enabled())
        return self._ops.setdefault(key, TorchOps(X.device))

    def _seen(self, X: torch.Tensor) -> torch.Tensor:
        """Checked, and in the GP's units."""
        d, xp = len(self._box.inputs), self._xp(X)
        if X.ndim < 2 or X.shape[-1] != d:
            raise InvalidInput(f"X: expected ... x q x {d}, got {tuple(X.shape)}")
        if not X.isfinite().all():
            raise InvalidInput("X: expected finite numbers, got NaN or infinity")
        self._units.inputs.require_positive(xp.numpy(X), "X")
        x: torch.Tensor = self._units.seen(xp, as_indices(xp, X.double(), self._codes, d))
        if self._box.inputs.categorical:
            self._require_levels(X, self._box.offset(NUMPY, xp.numpy(x)) != 0)
        return x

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


DrawMatheronPaths.register(BoTorchModel)(BoTorchModel.paths)


def _in_users_units(posterior: Any, units: Units, xp: TorchOps) -> Any:
    logs = xp.constant(units.mask)
    return TransformedPosterior(
        posterior,
        sample_transform=lambda y: torch.where(logs > 0, torch.exp(y * logs), y),
        mean_transform=lambda mean, variance: units.moments(xp, mean, variance)[0],
        variance_transform=lambda mean, variance: units.moments(xp, mean, variance)[1],
    )
