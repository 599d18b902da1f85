"""Any BoTorch or GPyTorch model as a function of groups of points."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gpytorch.distributions import MultitaskMultivariateNormal, MultivariateNormal
from gpytorch.models import IndependentModelList

from distill.backends.ops import Floats
from distill.data.columns import checked_names
from distill.data.inputs import default_names
from distill.errors import InvalidInput, UnsupportedModel
from distill.interop.gpytorch_copy import exact_settings, float64_copy
from distill.interop.torch_inputs import training_inputs
from distill.teachers.any_posterior import AnyPosterior

# Points that are asked together. As a batch, each group would copy the training rows.
_TOGETHER, _ALONE = 128, 512
_ROWS_FOR_NOISE = 64


def source_of(
    model: Any,
    x: Any,
    noise_variance: Any,
    input_names: Sequence[str] | None,
    output_names: Sequence[str] | None,
) -> AnyPosterior:
    model = float64_copy(model)
    own = training_inputs(model)
    x = own if x is None else x
    if x is None:
        raise InvalidInput(
            f"x: this {type(model).__name__} does not keep its training inputs in the units that "
            "it takes; give them"
        )
    rows = np.array(x.detach().cpu() if hasattr(x, "detach") else x, np.float64)
    if rows.ndim != 2:
        raise InvalidInput(f"x: expected the training inputs, n x d, got shape {rows.shape}")
    task = getattr(model, "_task_feature", None) if own is not None else None
    posterior, categories = _Posterior(model), None
    if task is not None and own is not None and rows.shape[1] == own.shape[1]:
        d, values = rows.shape[1], np.unique(own[:, task])
        names = checked_names(input_names, d, "input_names") or default_names(d)
        posterior, categories = (
            _Posterior(model, (task, values)),
            {names[task]: values.astype(int).tolist()},
        )
    if noise_variance is None:
        noise_variance = posterior.noise(rows[:_ROWS_FOR_NOISE])
    kind: Any = "mixture" if posterior.is_mixture(rows[:1]) else "posterior"
    given = x if hasattr(x, "columns") else rows
    return AnyPosterior(
        posterior, kind, given, noise_variance, input_names, output_names, categories
    )


class _Posterior:
    """`task` is the column that holds a task's index, and the values that the indices stand for."""

    def __init__(self, model: Any, task: tuple[int, Floats] | None = None) -> None:
        self._model, self._task = model, task

    def __call__(self, x: Floats) -> tuple[Floats, Floats]:
        count, g, d = x.shape
        if self._task:
            column, values = self._task
            x[..., column] = values[np.clip(x[..., column].round(), 0, len(values) - 1).astype(int)]
        step = max((_ALONE if g == 1 else _TOGETHER) // g, 1)
        parts = [self._groups(x[i : i + step].reshape(-1, d), g) for i in range(0, count, step)]
        mean, covariance = (np.concatenate(column) for column in zip(*parts, strict=True))
        return mean, covariance

    def is_mixture(self, x: Floats) -> bool:
        return any(len(mean) > 1 for mean, _ in self._members(x, 1))

    def noise(self, x: Floats) -> Floats:
        """What the model adds for a measurement, on average."""
        if not hasattr(self._model, "posterior"):
            parts = getattr(self._model, "models", [self._model])
            likelihoods = [getattr(part, "likelihood", None) for part in parts]
            if not all(hasattr(one, "noise") or hasattr(one, "task_noises") for one in likelihoods):
                raise InvalidInput("noise_variance: this model has no Gaussian likelihood; give it")
            return np.hstack([_noise_of(one) for one in likelihoods])
        noisy, latent = (self._groups(x, 1, noisy=flag)[1] for flag in (True, False))
        return np.asarray(np.maximum(noisy - latent, 0).mean(axis=(0, 2, 3)))

    def _groups(self, x: Floats, g: int, *, noisy: bool = False) -> tuple[Floats, Floats]:
        """A mixture's members are matched by their moments."""
        means, covariances = [], []
        for mean, covariance in self._members(x, g, noisy=noisy):
            centred = (mean - mean.mean(axis=0)).swapaxes(-1, -2)[..., None]
            means.append(mean.mean(axis=0))
            covariances.append((covariance + centred * centred.mT).mean(axis=0))
        return np.concatenate(means, axis=-1), np.concatenate(covariances, axis=1)

    def _members(self, x: Floats, g: int, *, noisy: bool = False) -> list[tuple[Floats, Floats]]:
        """For each part of the outputs, M x B x g x p and M x B x p x g x g, with M members."""
        model, points = self._model, torch.from_numpy(x)
        with exact_settings(), warnings.catch_warnings(action="ignore"):  # Of points being rows.
            if hasattr(model, "posterior"):
                posterior = model.posterior(points, observation_noise=noisy)
                parts = getattr(posterior, "posteriors", [posterior])
                normals = [getattr(part, "distribution", part) for part in parts]
                batch_is_outputs = False
            else:
                lists = isinstance(model, IndependentModelList)
                normals = [part(points) for part in (model.models if lists else [model])]
                batch_is_outputs = True
            return [_blocks(normal, len(x) // g, g, batch_is_outputs) for normal in normals]


def _blocks(normal: Any, count: int, g: int, batch_is_outputs: bool) -> tuple[Floats, Floats]:
    if not isinstance(normal, MultivariateNormal):
        raise UnsupportedModel(
            f"posterior: gives a {type(normal).__name__}, which has no covariance. For a `Log` "
            "outcome use from_botorch; otherwise pass a function of the Gaussian part"
        )
    several = isinstance(normal, MultitaskMultivariateNormal)
    each = [normal[..., j] for j in range(normal.num_tasks)] if several else [normal]
    mean = torch.stack([one.mean.reshape(-1, count, g) for one in each], -1)
    if g == 1:
        blocks = [one.variance.reshape(-1, count, 1, 1) for one in each]
    else:
        whole = (one.covariance_matrix.reshape(-1, count, g, count, g) for one in each)
        blocks = [one.diagonal(dim1=1, dim2=3).movedim(-1, 1) for one in whole]
    covariance = torch.stack(blocks, 2)
    if batch_is_outputs and not several:
        mean, covariance = mean.transpose(0, 3), covariance.transpose(0, 2)
    return mean.numpy(), covariance.numpy()


def _noise_of(likelihood: Any) -> Floats:
    """For each output: its own part, and the mean of one that rows or outputs share."""
    own = likelihood.task_noises if hasattr(likelihood, "raw_task_noises") else 0.0
    shared = likelihood.noise.mean(-1) if hasattr(likelihood, "noise") else 0.0
    total: Any = own + shared
    return np.ravel(total.detach().numpy())
