"""Lets a GPyTorch model be evaluated exactly, without changing the user's object or settings."""

import copy
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from gpytorch import settings
from gpytorch.constraints import Positive
from gpytorch.kernels import ConstantKernel, ProductKernel
from gpytorch.likelihoods.noise_models import FixedGaussianNoise
from gpytorch.models import ExactGP
from gpytorch.variational import UnwhitenedVariationalStrategy, VariationalStrategy

from distill.errors import UnsupportedModel
from distill.interop.source import unsupported

ModuleT = TypeVar("ModuleT", bound=torch.nn.Module)


def float64_copy(model: ModuleT) -> ModuleT:
    """Return a copy of `model` without its caches, in float64, on the CPU and in eval mode."""
    # Tensors that are part of an autograd graph, as those in the caches are, cannot be copied.
    replaced: dict[int, Any] = {}
    for module in model.modules():
        for name, value in (vars(module) | dict(module.named_buffers(recurse=False))).items():
            if name == "_memoize_cache":
                replaced[id(value)] = {}
            for item in value if isinstance(value, list | tuple) else [value]:
                if isinstance(item, torch.Tensor) and not item.is_leaf:
                    replaced[id(item)] = item.detach().clone()
    try:
        copied = copy.deepcopy(model, replaced)
    except Exception as error:
        raise unsupported(model, f"cannot be copied for reading: {error}") from error
    with torch.device("cpu"):
        for module in list(copied.modules()):
            _prepare(module)
    return copied.cpu().double().eval()


def _prepare(module: Any) -> None:
    """Adjust one module of the copy so that it computes the same GP exactly in float64."""
    if isinstance(module, VariationalStrategy | UnwhitenedVariationalStrategy):
        # This fixes the jitter at its present value, since its default depends on the dtype.
        module.jitter_val = module.jitter_val
    elif isinstance(module, ExactGP):
        if module.train_inputs is None or module.train_targets is None:
            module.train_inputs = None
        else:
            # These are converted here, since the module's `double` skips integer tensors.
            module.train_inputs = tuple(x.cpu().double() for x in module.train_inputs)
            module.train_targets = module.train_targets.cpu().double()
            _drop_missing(module)
    elif isinstance(module, ProductKernel):
        # GPyTorch multiplies kernels through jittered Cholesky factors, unless one of them is a
        # dense matrix. A constant factor of 1 is dense, and so makes the product exact.
        one = ConstantKernel(constant_constraint=Positive(transform=None))
        module.kernels.insert(0, one.initialize(raw_constant=1.0))


def _drop_missing(model: Any) -> None:
    """Remove the training rows whose target is NaN.

    GPyTorch's own "mask" policy leaves them out of the posterior mean, but not out of the variance.
    """
    missing = model.train_targets.isnan()
    if missing.all() and missing.numel():
        raise UnsupportedModel(f"{type(model).__name__}: every training target is NaN")
    if not missing.any():
        return
    if hasattr(model.likelihood, "num_tasks"):
        raise unsupported(model, "has NaN targets among several tasks; fit a GP for each output")
    kept = ~missing.reshape(-1, missing.shape[-1]).any(0)
    model.train_inputs = tuple(x[..., kept, :] for x in model.train_inputs)
    model.train_targets = model.train_targets[..., kept]
    model.prediction_strategy = None
    if isinstance(noise := getattr(model.likelihood, "noise_covar", None), FixedGaussianNoise):
        noise.noise = noise.noise[..., kept]
    if (original := getattr(model, "_original_train_inputs", None)) is not None:
        model._original_train_inputs = original[..., kept, :]


@contextmanager
def exact_settings() -> Iterator[None]:
    """Make GPyTorch use Cholesky solves and unclamped variances, whatever its settings were."""
    with (
        torch.no_grad(),
        torch.device("cpu"),
        torch.autocast("cpu", enabled=False),
        settings.fast_computations(covar_root_decomposition=False, log_prob=False, solves=False),
        settings.max_cholesky_size(sys.maxsize),
        settings.fast_pred_var(False),
        settings.min_variance(double_value=-math.inf),
        settings.skip_posterior_variances(False),
        settings.prior_mode(False),
        settings.lazily_evaluate_kernels(True),
        settings.debug(False),
    ):
        yield
