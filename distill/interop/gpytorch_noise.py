"""Reads the noise variance of a GPyTorch likelihood."""

import numpy as np
from gpytorch import likelihoods
from gpytorch.likelihoods.noise_models import FixedGaussianNoise, HomoskedasticNoise

from distill.backends.ops import Floats
from distill.interop.gpytorch_kernels import CORRELATED, output_values
from distill.interop.source import recognise, unsupported

_KNOWN = (
    likelihoods.GaussianLikelihood,
    likelihoods.FixedNoiseGaussianLikelihood,
    likelihoods.MultitaskGaussianLikelihood,
)
_BEHAVIOUR = ("forward", "__call__", "marginal", "_shaped_noise_covar")
_ONLY_GAUSSIAN = (
    "a spec can express only Gaussian noise that is constant or given for each row "
    "(GaussianLikelihood, FixedNoiseGaussianLikelihood, MultitaskGaussianLikelihood)"
)


def noise_of(likelihood: likelihoods.Likelihood, output: int) -> Floats:
    """Return one output's noise variance: one value, or one for each training row."""
    base = recognise(likelihood, _KNOWN, _BEHAVIOUR, _ONLY_GAUSSIAN)
    if base is likelihoods.MultitaskGaussianLikelihood:
        if likelihood.rank > 0:
            raise unsupported(likelihood, f"with rank={likelihood.rank}, its noise {CORRELATED}")
        noise = np.zeros(1)
        if likelihood.has_task_noise:
            noise += output_values(likelihood.task_noises, output)
        if likelihood.has_global_noise:
            noise += output_values(likelihood.noise, output)
        return noise
    noise_models = (HomoskedasticNoise, FixedGaussianNoise)
    recognise(likelihood.noise_covar, noise_models, ("forward",), _ONLY_GAUSSIAN)
    return output_values(likelihood.noise, output, likelihood.noise.shape[-1])


def fitted_noise_of(likelihood: likelihoods.Likelihood, output: int) -> float:
    """Return the part of the noise variance that comes from parameters which are not frozen."""
    if isinstance(likelihood, likelihoods.MultitaskGaussianLikelihood):
        parts = [(likelihood, "task_noises"), (likelihood, "noise")]
    else:
        parts = [(module, "noise") for module in likelihood.children()]
    return sum(
        output_values(getattr(module, name), output).item()
        for module, name in parts
        if getattr(getattr(module, f"raw_{name}", None), "requires_grad", False)
    )
