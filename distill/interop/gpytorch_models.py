"""Reads one exact or variational GPyTorch GP into drafts. The BoTorch converter uses this too."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gpytorch import variational
from gpytorch.distributions import MultivariateNormal
from gpytorch.likelihoods import Likelihood
from gpytorch.models import ApproximateGP, ExactGP, IndependentModelList

from distill.backends.ops import Floats
from distill.errors import InvalidInput
from distill.interop.drafts import Draft, noise_fields
from distill.interop.gpytorch_forward import priors_of
from distill.interop.gpytorch_kernels import CORRELATED, output_values
from distill.interop.gpytorch_noise import fitted_noise_of, noise_of
from distill.interop.source import missing_data, recognise, unsupported

_STRATEGIES = (
    variational.VariationalStrategy,
    variational.UnwhitenedVariationalStrategy,
    variational.IndependentMultitaskVariationalStrategy,
)


def drafts_of(model: Any, likelihood: Any) -> list[Draft]:
    """Return a draft for each output of `model`.

    Pass a model from `float64_copy`, and call this under `exact_settings`.
    """
    return (
        _exact_drafts(model)
        if model_class(model) is ExactGP
        else _variational_drafts(model, likelihood)
    )


def variational_jitter(drafts: Sequence[Draft]) -> Floats:
    """Return the jitter that a whitened variational GP adds to each output's variance, else 0.

    It is not part of the latent variance, so it is subtracted from the model's predictions.
    """
    return np.array(
        [
            draft["inducing"]["jitter"] * draft.get("output_scaling", {}).get("scale", 1) ** 2
            if draft.get("inducing", {}).get("whitened")
            else 0.0
            for draft in drafts
        ]
    )


def model_class(model: Any) -> type:
    """Return which of GPyTorch's three supported model classes `model` behaves as."""
    reason = "expected a GPyTorch ExactGP, ApproximateGP or IndependentModelList"
    return recognise(model, (ExactGP, ApproximateGP, IndependentModelList), ("__call__",), reason)


def _exact_drafts(model: ExactGP) -> list[Draft]:
    if model.train_inputs is None or not model.train_targets.numel():
        raise missing_data(model, "call set_train_data(x, y, strict=False) first")
    if len(model.train_inputs) > 1:
        raise unsupported(
            model,
            f"its `forward` takes {len(model.train_inputs)} tensors, and a spec has one array of "
            f"inputs. If one is a task index, it {CORRELATED}",
        )
    x, y = model.train_inputs[0], model.train_targets
    n, d = x.shape[-2:]
    # Only a multitask likelihood takes a column for each output.
    y = y.mT if hasattr(model.likelihood, "num_tasks") and y.ndim > 1 else y
    if y.shape[-1] != n:
        raise InvalidInput(
            f"{type(model).__name__}: its training targets have shape "
            f"{tuple(model.train_targets.shape)}, which does not fit its {n} training inputs"
        )
    outputs = _count_outputs(model, x.shape[:-2], y.shape[:-1])
    drafts = []
    for i, prior in enumerate(priors_of(model, x, outputs)):
        noise = noise_of(model.likelihood, i)
        if len(noise) not in (1, n):
            raise unsupported(model.likelihood, f"has {len(noise)} noises for {n} training rows")
        rows = {"x": output_values(x, i, n * d).reshape(n, d), "y": output_values(y, i, n)}
        drafts.append(prior | noise_fields(noise, fitted_noise_of(model.likelihood, i)) | rows)
    return drafts


def _variational_drafts(model: ApproximateGP, likelihood: Likelihood) -> list[Draft]:
    strategy = model.variational_strategy
    tasks = 1
    if _strategy_class(strategy) is variational.IndependentMultitaskVariationalStrategy:
        strategy, tasks = strategy.base_variational_strategy, strategy.num_tasks
    whitened = _strategy_class(strategy) is variational.VariationalStrategy
    if not strategy.variational_params_initialized:
        raise missing_data(model, "train its variational distribution first")
    x = strategy.inducing_points
    m, d = x.shape[-2:]
    distribution = strategy.variational_distribution
    gaussian = isinstance(distribution, MultivariateNormal)
    covariance = distribution.covariance_matrix if gaussian else torch.zeros(m, m)
    outputs = _count_outputs(model, x.shape[:-2], distribution.mean.shape[:-1], (tasks,))
    drafts = []
    for i, prior in enumerate(priors_of(model, x, outputs)):
        inducing = {
            "x": output_values(x, i, m * d).reshape(m, d),
            "mean": output_values(distribution.mean, i, m),
            "covariance": output_values(covariance, i, m * m).reshape(m, m),
            "whitened": whitened,
            "jitter": strategy.jitter_val,
        }
        noise = noise_of(likelihood, i).mean()
        drafts.append(prior | {"noise_variance": noise, "inducing": inducing})
    return drafts


def _strategy_class(strategy: Any) -> type:
    if isinstance(strategy, variational.LMCVariationalStrategy):
        raise unsupported(strategy, CORRELATED)
    names = ", ".join(cls.__name__ for cls in _STRATEGIES)
    reason = f"a spec can express only {names}"
    return recognise(strategy, _STRATEGIES, ("forward", "__call__"), reason)


def _count_outputs(model: Any, *batch_shapes: tuple[int, ...]) -> int:
    """Return the number of outputs, which is the size of the one batch axis that is allowed."""
    shape = np.broadcast_shapes(*batch_shapes)
    if len(shape) > 1:
        raise unsupported(
            model, f"is a batch of GPs, of shape {shape}; only one axis can stand for the outputs"
        )
    return shape[0] if shape else 1
