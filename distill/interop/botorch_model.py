"""A distilled model behind BoTorch's `Model` interface."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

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
from distill.backends.torch_ops import TorchOps
from distill.data.levels import Codes, as_indices
from distill.data.numbers import require_positive
from distill.domain.domain import Domain
from distill.errors import InvalidInput, UnsupportedModel
from distill.exports.source import ExportSource
from distill.gp.rows import Rows
from distill.interop.botorch_conditioning import FantasyRows, stacked
from distill.interop.botorch_paths import Paths
from distill.likelihoods.bernoulli import Bernoulli
from distill.likelihoods.log_normal import LogNormal
from distill.likelihoods.outputs import Likelihoods
from distill.posterior.base import Posterior
from distill.posterior.conditioned import Conditioned
from distill.records import brief

# This share is added to each variance, so that a batch with a repeated point can be factorised at
# any scale of y.
_NUGGET = 1e-9
# Someone who chose float32 expects to resolve no less than this share of the prior's variance,
# whatever the noise.
_LEAST_VARIANCE_IN_FLOAT32 = 1e-8


class BoTorchModel(Model, FantasizeMixin):  # type: ignore[misc]
    """A model that computes in float64 torch on the points' device, so autograd reaches them."""

    likelihood = None  # `fantasize` asks only whether it has a fixed noise for each row.

    def __init__(
        self,
        posteriors: Sequence[Posterior[Any]],
        likelihoods: Likelihoods,
        domain: Domain,
        codes: Codes,
        rows: FantasyRows | None = None,
    ) -> None:
        super().__init__()
        self._posteriors, self._likelihoods = posteriors, likelihoods
        self._domain, self._codes = domain, codes
        self._fantasies = rows
        # A `TorchOps` caches tensors, and autograd cannot use those made in inference mode.
        self._ops: dict[tuple[torch.device, bool], TorchOps] = {}

    @classmethod
    def of(cls, source: ExportSource) -> Self:
        return cls(source.state.output_posteriors, source.likelihoods, source.domain, source.codes)

    @property
    def num_outputs(self) -> int:
        return len(self._posteriors)

    @property
    def batch_shape(self) -> torch.Size:
        return self._fantasies.batch_shape if self._fantasies else torch.Size()

    def subset_output(self, idcs: list[int]) -> "BoTorchModel":
        posteriors = [self._posteriors[i] for i in idcs]
        rows = self._fantasies and self._fantasies.select(idcs)
        return BoTorchModel(
            posteriors, self._likelihoods.select(idcs), self._domain, self._codes, rows
        )

    def condition_on_observations(
        self, X: torch.Tensor, Y: torch.Tensor, noise: torch.Tensor | None = None
    ) -> "BoTorchModel":
        """Condition on `Y`, `... x k x p`, at `X`.

        `noise` is like `Y`, and by default the model's.
        """
        x, xp = self._transform(X), self._xp(X)
        if Y.shape[-2:] != (X.shape[-2], self.num_outputs) or not Y.isfinite().all():
            expected = f"finite numbers, ... x {X.shape[-2]} x {self.num_outputs}"
            raise InvalidInput(f"Y: expected {expected}, got the shape {tuple(Y.shape)}")
        likelihoods, y = self._likelihoods, Y.double()
        for j, likelihood in enumerate(likelihoods):
            if isinstance(likelihood, Bernoulli):
                raise UnsupportedModel("a pass/fail output is not fantasized; use `Model.observe`")
            likelihood.require_possible(xp.numpy(y[..., j]), f"Y[..., {j}]")
            if isinstance(likelihood, LogNormal):  # Unlike `observe`, this cannot wait for a refit.
                require_positive(xp.numpy(y[..., j]), f"Y[..., {j}]")
        if noise is None:
            noise = likelihoods.noise_at(xp, x)
        else:
            noise = noise.double().expand(*noise.shape[:-2], *Y.shape[-2:])
            if not likelihoods.is_identity:
                noise = likelihoods.latent_noise(xp, *torch.broadcast_tensors(y, noise))
        noise = noise.expand(*noise.shape[:-2], *Y.shape[-2:])
        rows = FantasyRows(x, likelihoods.link(xp, y), noise)
        rows = self._fantasies.followed_by(rows) if self._fantasies else rows
        given = rows if rows.x.shape[-2] else None
        model = BoTorchModel(self._posteriors, likelihoods, self._domain, self._codes, given)
        model._ops = self._ops
        return model

    def paths(self, sample_shape: torch.Size, **_: Any) -> Paths:
        """Return sample paths, for BoTorch's `draw_matheron_paths`."""
        posteriors = self._posteriors
        if self._fantasies:
            if self.batch_shape:
                raise UnsupportedModel("sample paths are not drawn from a batch of fantasies")
            x, y, noise = map(self._xp(self._fantasies.x).numpy, self._fantasies)
            rows = (Rows(x, y[:, j], noise[:, j]).merged() for j in range(self.num_outputs))
            posteriors = list(map(Conditioned, posteriors, rows))
        return Paths(
            posteriors, self._likelihoods, self._domain.transformed, self._transform, sample_shape
        )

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
        x, xp, rows = self._transform(X), self._xp(X), self._fantasies
        stated = isinstance(observation_noise, torch.Tensor)
        if not stated:
            observation_noise = self._likelihoods.noise_at(xp, x) * float(observation_noise)
        x = stacked(rows.x, x) if rows else x
        inside = bool(self._domain.transformed.contains(xp.numpy(x)).all())
        noise = torch.as_tensor(observation_noise)
        noise = noise.expand(*noise.shape[:-2], X.shape[-2], self.num_outputs)
        chosen = list(range(self.num_outputs)) if output_indices is None else output_indices
        normals, dtype = [], X.dtype if X.dtype is torch.float64 or self._suits_float32 else x.dtype
        for i in chosen:
            at = self._posteriors[i].marginals(xp, x, inside=inside)
            mean, diagonal = at.mean[..., 0], (1 + _NUGGET) * at.variance[..., 0]
            if x.shape[-2] == 1:
                covariance = diagonal[..., None]
            else:
                covariance = self._posteriors[i].covariance(xp, at, at)
                covariance = covariance.diagonal_scatter(diagonal, dim1=-2, dim2=-1)
            if rows:
                mean, covariance = rows.condition(i, mean, covariance)
            added = noise[..., i]
            if stated:  # A stated noise is in the user's units.
                likelihood = self._likelihoods[i]
                added = likelihood.latent_noise(xp, likelihood.inverse_link(xp, mean), added)
            if not isinstance(self._likelihoods[i], Bernoulli):  # Its samples are probabilities.
                covariance = covariance + torch.diag_embed(added)
            lazy = DenseLinearOperator(covariance.to(dtype))
            normals.append(MultivariateNormal(mean.to(dtype), lazy))
        joint = normals[0]
        if len(normals) > 1:
            joint = MultitaskMultivariateNormal.from_independent_mvns(normals)
        posterior = GPyTorchPosterior(joint)
        if not (likelihoods := self._likelihoods.select(chosen)).is_identity:
            posterior = _in_users_units(posterior, likelihoods, TorchOps(X.device, dtype))
        if posterior_transform is None:
            return posterior
        return posterior_transform(posterior=posterior, X=X)

    @cached_property
    def _suits_float32(self) -> bool:
        """Whether each mean is near enough to 0 that float32 rounds it by far less than its std."""
        for posterior, noise in zip(
            self._posteriors, self._likelihoods.noise_variances, strict=True
        ):
            at = posterior.marginals(NUMPY, self._domain.transformed.bounds.T)
            least = noise + _LEAST_VARIANCE_IN_FLOAT32 * posterior.variance_scale(NUMPY, at)
            if (np.finfo(np.float32).eps * np.abs(at.mean) > np.sqrt(least) / 10).any():
                return False
        return True

    def _xp(self, X: torch.Tensor) -> TorchOps:
        key = (X.device, torch.is_inference_mode_enabled())
        return self._ops.setdefault(key, TorchOps(X.device))

    def _transform(self, X: torch.Tensor) -> torch.Tensor:
        """Check `X`, and return it transformed, with each level as its index."""
        d, xp = len(self._domain.inputs), self._xp(X)
        if X.ndim < 2 or X.shape[-1] != d:
            raise InvalidInput(f"X: expected ... x q x {d}, got {tuple(X.shape)}")
        if not X.isfinite().all():
            raise InvalidInput("X: expected finite numbers, got NaN or infinity")
        self._domain.inputs.require_positive(xp.numpy(X), "X")
        x: torch.Tensor = self._domain.transform(xp, as_indices(xp, X.double(), self._codes, d))
        if self._domain.inputs.categorical:
            self._require_levels(X, self._domain.transformed.offset(NUMPY, xp.numpy(x)) != 0)
        return x

    def _require_levels(self, X: torch.Tensor, outside: NDArray[np.bool_]) -> None:
        for i in self._domain.inputs.categorical:
            if outside[..., i].any():
                item = self._domain.inputs.items[i]
                value = X[..., i].flatten()[int(outside[..., i].argmax())].item()
                expected = "one" if i in self._codes else "the index, from 0, of one"
                raise InvalidInput(
                    f"X: {brief(item.name)} takes {expected} of the levels {brief(item.levels)}, "
                    f"got {value}. To search over levels, use optimize_acqf_mixed",
                    code="unknown_level",
                )


DrawMatheronPaths.register(BoTorchModel)(BoTorchModel.paths)


def _in_users_units(posterior: Any, likelihoods: Likelihoods, xp: TorchOps) -> Any:
    return TransformedPosterior(
        posterior,
        sample_transform=lambda f: likelihoods.inverse_link(xp, f),
        mean_transform=lambda mean, variance: likelihoods.moments(xp, mean, variance)[0],
        variance_transform=lambda mean, variance: likelihoods.moments(xp, mean, variance)[1],
    )
