"""Work on a GPyTorch model exactly, without touching the user's object or settings."""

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
    """A copy of `model` without its caches: in float64, on the CPU and in eval mode."""
    # Tensors that are part of an autograd graph, as those in the caches are, cannot be copied.
    replaced: dict[int, Any] = {}
    for module in model.modules():
        for name, value in (vars(module) | module._buffers).items():
            if name == "_memoize_cache":
                replaced[id(value)] = {}
            for item in value if isinstance(value, list | tuple) else [value]:
                if isinstance(item, torch.Tensor) and not item.is_leaf:
                    replaced[id(item)] = item.detach().clone()
    try:
        twin = copy.deepcopy(model, replaced)
    except Exception as error:
        raise unsupported(model, f"cannot be copied for reading: {error}") from error
    with torch.device("cpu"):
        for module in list(twin.modules()):
            _prepare(module)
    return twin.cpu().double().eval()


def _prepare(module: Any) -> None:
    if isinstance(module, VariationalStrategy | UnwhitenedVariationalStrategy):
        module.jitter_val = module.jitter_val  # The default would change with the dtype.
    elif isinstance(module, ExactGP):
        if module.train_inputs is None or module.train_targets is None:
            module.train_inputs = None
        else:  # `double` passes over integers.
            module.train_inputs = tuple(x.cpu().double() for x in module.train_inputs)
            module.train_targets = module.train_targets.cpu().double()
            _drop_missing(module)
    elif isinstance(module, ProductKernel):
        # Unless a factor is a dense matrix, GPyTorch multiplies jittered Cholesky factors.
        one = ConstantKernel(constant_constraint=Positive(transform=None))
        module.kernels.insert(0, one.initialize(raw_constant=1.0))


def _drop_missing(model: Any) -> None:
    """The rows whose target is NaN. GPyTorch's "mask" leaves them out of the mean alone."""
    missing = model.train_targets.isnan()
    if missing.all() and missing.numel():
        raise UnsupportedModel(f"{type(model).__name__}: every training target is NaN")
    if not missing.any():
        return
    if hasattr(model.likelihood, "num_tasks"):
        raise unsupported(model, "has NaN targets among several tasks; fit a GP for each output")
    kept = ~missing.reshape(-1, missing.shape[-1]).any(0)
    model.train_inputs = tuple(x[..., kept, :] for x in model.train_inputs)
    model.train_targets, model.prediction_strategy = model.train_targets[..., kept], None
    if isinstance(noise := getattr(model.likelihood, "noise_covar", None), FixedGaussianNoise):
        noise.noise = noise.noise[..., kept]
    if (original := getattr(model, "_original_train_inputs", None)) is not None:
        model._original_train_inputs = original[..., kept, :]


@contextmanager
def exact_settings() -> Iterator[None]:
    """Cholesky solves and unclamped variances, whatever the defaults or the user's settings."""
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
