"""Wraps any BoTorch or GPyTorch model as the function of groups of points that a teacher needs."""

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

# Many groups are sent to the model as one flat set of points, because as a batch each group would
# copy the training rows. A call has this many points if it needs covariances, or only variances.
_POINTS_PER_COVARIANCE_CALL = 128
_POINTS_PER_VARIANCE_CALL = 512
_ROWS_FOR_NOISE = 64  # The noise variance is averaged over this many training inputs.


def source_of(
    model: Any,
    x: Any,
    noise_variance: Any,
    input_names: Sequence[str] | None,
    output_names: Sequence[str] | None,
) -> AnyPosterior:
    """Implement `from_posterior` for a BoTorch or GPyTorch model."""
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
    posterior = _Posterior(model)
    categories = None
    # If `x` includes a multi-task model's task column, that column becomes a categorical input.
    if task is not None and own is not None and rows.shape[1] == own.shape[1]:
        d = rows.shape[1]
        values = np.unique(own[:, task])
        names = checked_names(input_names, d, "input_names") or default_names(d)
        posterior = _Posterior(model, (task, values))
        categories = {names[task]: values.astype(int).tolist()}
    if noise_variance is None:
        noise_variance = posterior.noise(rows[:_ROWS_FOR_NOISE])
    kind: Any = "mixture" if posterior.is_mixture(rows[:1]) else "posterior"
    given = x if hasattr(x, "columns") else rows
    return AnyPosterior(
        posterior, kind, given, noise_variance, input_names, output_names, categories
    )


class _Posterior:
    """A function from B x g x d points to a model's mean, B x g x p, and covariance, B x p x g x g.

    For a multi-task model, `task` gives the column that holds a task's index, and the task value
    that each index stands for.
    """

    def __init__(self, model: Any, task: tuple[int, Floats] | None = None) -> None:
        self._model = model
        self._task = task

    def __call__(self, x: Floats) -> tuple[Floats, Floats]:
        count, g, d = x.shape
        if self._task:
            column, values = self._task
            x[..., column] = values[np.clip(x[..., column].round(), 0, len(values) - 1).astype(int)]
        points_per_call = _POINTS_PER_VARIANCE_CALL if g == 1 else _POINTS_PER_COVARIANCE_CALL
        step = max(points_per_call // g, 1)
        parts = [
            self._group_moments(x[i : i + step].reshape(-1, d), g) for i in range(0, count, step)
        ]
        mean, covariance = (np.concatenate(column) for column in zip(*parts, strict=True))
        return mean, covariance

    def is_mixture(self, x: Floats) -> bool:
        return any(len(mean) > 1 for mean, _ in self._member_moments(x, 1))

    def noise(self, x: Floats) -> Floats:
        """Return each output's noise variance, averaged over the points `x`."""
        if not hasattr(self._model, "posterior"):
            parts = getattr(self._model, "models", [self._model])
            likelihoods = [getattr(part, "likelihood", None) for part in parts]
            if not all(hasattr(one, "noise") or hasattr(one, "task_noises") for one in likelihoods):
                raise InvalidInput("noise_variance: this model has no Gaussian likelihood; give it")
            return np.hstack([_noise_of(one) for one in likelihoods])
        noisy, latent = (self._group_moments(x, 1, noisy=flag)[1] for flag in (True, False))
        return np.asarray(np.maximum(noisy - latent, 0).mean(axis=(0, 2, 3)))

    def _group_moments(self, x: Floats, g: int, *, noisy: bool = False) -> tuple[Floats, Floats]:
        """Return the mean and covariance of each group of `g` rows. A mixture is moment-matched."""
        means, covariances = [], []
        for mean, covariance in self._member_moments(x, g, noisy=noisy):
            centred = (mean - mean.mean(axis=0)).swapaxes(-1, -2)[..., None]
            means.append(mean.mean(axis=0))
            covariances.append((covariance + centred * centred.mT).mean(axis=0))
        return np.concatenate(means, axis=-1), np.concatenate(covariances, axis=1)

    def _member_moments(
        self, x: Floats, g: int, *, noisy: bool = False
    ) -> list[tuple[Floats, Floats]]:
        """Return the moments of each of a mixture's M members, for each submodel.

        The means are M x B x g x p, and the covariances M x B x p x g x g. M is 1 for a plain GP.
        """
        model = self._model
        points = torch.from_numpy(x)
        # GPyTorch warns when it is asked at its own training inputs, which is intended here.
        with exact_settings(), warnings.catch_warnings(action="ignore"):
            if hasattr(model, "posterior"):
                posterior = model.posterior(points, observation_noise=noisy)
                parts = getattr(posterior, "posteriors", [posterior])
                normals = [getattr(part, "distribution", part) for part in parts]
                batch_is_outputs = False
            else:
                is_list = isinstance(model, IndependentModelList)
                normals = [part(points) for part in (model.models if is_list else [model])]
                batch_is_outputs = True
            return [_split_groups(normal, len(x) // g, g, batch_is_outputs) for normal in normals]


def _split_groups(normal: Any, count: int, g: int, batch_is_outputs: bool) -> tuple[Floats, Floats]:
    """Split a joint Gaussian over `count * g` points into the moments of its `count` groups.

    A batch dimension stands for outputs if `batch_is_outputs`, and otherwise for a mixture's
    members.
    """
    if not isinstance(normal, MultivariateNormal):
        raise UnsupportedModel(
            f"posterior: gives a {type(normal).__name__}, which has no covariance. For a `Log` "
            "outcome use from_botorch; otherwise pass a function of the Gaussian part"
        )
    multitask = isinstance(normal, MultitaskMultivariateNormal)
    each = [normal[..., j] for j in range(normal.num_tasks)] if multitask else [normal]
    mean = torch.stack([one.mean.reshape(-1, count, g) for one in each], -1)
    if g == 1:
        blocks = [one.variance.reshape(-1, count, 1, 1) for one in each]
    else:
        whole = (one.covariance_matrix.reshape(-1, count, g, count, g) for one in each)
        blocks = [one.diagonal(dim1=1, dim2=3).movedim(-1, 1) for one in whole]
    covariance = torch.stack(blocks, 2)
    if batch_is_outputs and not multitask:
        mean, covariance = mean.transpose(0, 3), covariance.transpose(0, 2)
    return mean.numpy(), covariance.numpy()


def _noise_of(likelihood: Any) -> Floats:
    """Return each output's noise variance: its task noise, plus the mean of any shared noise."""
    own = likelihood.task_noises if hasattr(likelihood, "raw_task_noises") else 0.0
    shared = likelihood.noise.mean(-1) if hasattr(likelihood, "noise") else 0.0
    total: Any = own + shared
    return np.ravel(total.detach().numpy())
