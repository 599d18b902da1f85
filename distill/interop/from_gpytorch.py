"""Converts a trained GPyTorch model to a GP spec."""

from typing import Any

import torch
from gpytorch.distributions import MultitaskMultivariateNormal
from gpytorch.likelihoods import Likelihood, LikelihoodList
from gpytorch.models import ApproximateGP, IndependentModelList

from distill.backends.ops import Floats
from distill.errors import InvalidInput
from distill.interop.check import checked_specs, suggest_from_posterior
from distill.interop.gpytorch_copy import exact_settings, float64_copy
from distill.interop.gpytorch_models import drafts_of, model_class, variational_jitter
from distill.interop.source import SourceModel


@suggest_from_posterior()
def from_gpytorch(model: Any, likelihood: Any = None) -> dict[str, Any] | list[dict[str, Any]]:
    """Return the spec of an exact or a variational GP, or a list with one for each output.

    `likelihood` is needed only for a variational GP that does not hold its own. Raises
    `UnsupportedModel` unless the spec reproduces the model's own predictions.
    """
    with exact_settings():
        return checked_specs(_read(model, likelihood))


def _read(model: Any, likelihood: Any) -> list[SourceModel]:
    if any(cls.__module__ == "botorch.models.model" for cls in type(model).__mro__):
        # This is a BoTorch model, whose `posterior` applies transforms that a plain call does not.
        from distill.interop.from_botorch import read_botorch

        _require_same_likelihood(model, likelihood)
        return read_botorch(model)
    kind = model_class(model)
    if kind is ApproximateGP:
        likelihood = float64_copy(_likelihood_for(model, likelihood))
    else:
        _require_same_likelihood(model, likelihood)
    if kind is IndependentModelList:
        return [source for part in model.models for source in _read(part, None)]
    model = float64_copy(model)
    drafts = drafts_of(model, likelihood)

    def moments(points: Floats) -> tuple[Floats, Floats]:
        posterior = model(torch.from_numpy(points))
        mean, variance = posterior.mean.numpy(), posterior.variance.numpy()
        if not isinstance(posterior, MultitaskMultivariateNormal):
            mean, variance = mean.reshape(-1, len(points)).T, variance.reshape(-1, len(points)).T
        return mean, variance - variational_jitter(drafts)

    return [SourceModel(drafts, moments)]


def _require_same_likelihood(model: Any, likelihood: Any) -> None:
    """Raise if `likelihood` is given, and differs from the one that `model` predicts with."""

    def state(module: Any) -> Any:
        if isinstance(module, LikelihoodList):
            return [state(part) for part in module.likelihoods]
        values = module.state_dict().values() if isinstance(module, Likelihood) else ()
        return type(module), [value.tolist() for value in values]

    if likelihood is not None and state(likelihood) != state(getattr(model, "likelihood", None)):
        raise InvalidInput(
            f"likelihood: differs from the one that this {type(model).__name__} holds and predicts "
            "with; leave it out"
        )


def _likelihood_for(model: ApproximateGP, given: Any) -> Any:
    """Return a variational GP's likelihood: the `given` one, or else the one that it holds."""
    if isinstance(given, torch.nn.Module):
        return given
    held = [module for module in model.children() if isinstance(module, Likelihood)]
    if given is not None or len(held) != 1:
        raise InvalidInput(
            "likelihood: a variational GP needs the likelihood that it was trained with, for its "
            "noise variance; call from_gpytorch(model, likelihood)"
        )
    return held[0]
