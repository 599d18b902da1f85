"""Find the mean and the kernel that a GPyTorch model's `forward` uses, whatever their names."""

from functools import reduce

import numpy as np
import torch
from gpytorch.distributions import MultitaskMultivariateNormal, MultivariateNormal
from gpytorch.lazy import LazyEvaluatedKernelTensor
from gpytorch.means import Mean, ZeroMean
from gpytorch.models import GP
from linear_operator.operators import (
    BlockLinearOperator,
    ConstantMulLinearOperator,
    LinearOperator,
    SumLinearOperator,
)
from torch import Tensor

from distill.errors import UnsupportedModel
from distill.interop.drafts import Draft, add_kernels, multiply_kernels
from distill.interop.gpytorch_kernels import forward_node, mean_node, output_values
from distill.interop.source import unsupported

# The probe has points at these distances. Far ones expose a `forward` that clamps or warps its
# inputs only beyond the data.
_PROBE_SIZES = np.logspace(-1, 4, 11)[:, None]


def priors_of(model: GP, x: Tensor, outputs: int) -> list[Draft]:
    """Return each output's `kernel` and `mean`. `x` has the shape that `model` was made for.

    Calling a kernel returns a lazy matrix that remembers the kernel and its arguments. So one call
    of `forward` shows which kernels it uses, on which columns, and what it does to their results.
    """
    spread = np.random.default_rng(0).standard_normal((len(_PROBE_SIZES), x.shape[-1]))
    probe = x[..., :1, :] + torch.from_numpy(spread * _PROBE_SIZES)
    try:
        prior = model.forward(probe)
    except (TypeError, RuntimeError, IndexError) as error:
        raise _unsupported_forward(
            model, f"fails on points like its own, in float64 ({error})"
        ) from error
    if not isinstance(prior, MultivariateNormal):
        raise _unsupported_forward(model, f"returns a {type(prior).__name__}")
    means, covariance = prior.mean, prior.lazy_covariance_matrix
    if isinstance(prior, MultitaskMultivariateNormal):
        means = means.mT
        # `from_batch_mvn` makes one block for each output.
        if isinstance(covariance, BlockLinearOperator):
            covariance = covariance.base_linear_op
    kernels = [_kernel(model, covariance, probe, i) for i in range(outputs)]
    batch = np.broadcast_shapes(means.shape[:-1], covariance.batch_shape)
    if batch not in ((), (1,), (outputs,)):
        raise unsupported(model, f"is a batch of GPs, of shape {batch}, for {outputs} output(s)")
    mean = _mean_module(model, probe, means)
    return [{"kernel": kernel, "mean": mean_node(mean, i)} for i, kernel in enumerate(kernels)]


def _kernel(model: GP, matrix: LinearOperator, probe: Tensor, output: int) -> Draft:
    """Return the kernel tree that produced the lazy `matrix`.

    A product of two such matrices does not remember its kernels, and is refused.
    """
    if isinstance(matrix, SumLinearOperator):
        return reduce(
            add_kernels, (_kernel(model, term, probe, output) for term in matrix.linear_ops)
        )
    if isinstance(matrix, ConstantMulLinearOperator):
        factor: Draft = {
            "type": "constant",
            "variance": output_values(matrix.expanded_constant, output).item(),
        }
        if factor["variance"] > 0:
            return multiply_kernels(factor, _kernel(model, matrix.base_linear_op, probe, output))
    if not isinstance(matrix, LazyEvaluatedKernelTensor):
        raise _unsupported_forward(
            model, "changes kernels' results by more than adding and scaling them"
        )
    columns = [
        next((i for i in range(probe.shape[-1]) if _same(column, probe[..., i])), -1)
        for column in matrix.x1.unbind(-1)
    ]
    if matrix.params or -1 in columns or not _same(matrix.x1, matrix.x2):
        raise _unsupported_forward(model, "changes the inputs before the kernel sees them")
    return forward_node(matrix.kernel, columns, output)


def _mean_module(model: GP, probe: Tensor, means: Tensor) -> Mean:
    """Return the mean module of `model` that gives `means` at `probe`."""
    for module in [*(m for m in model.modules() if isinstance(m, Mean)), ZeroMean()]:
        try:
            values = module(probe)
        except RuntimeError:
            continue  # This module takes inputs of another shape.
        if _same(means, values):
            return module
    raise _unsupported_forward(
        model, "returns a mean that is not one mean module's, of the inputs as given"
    )


def _same(a: Tensor, b: Tensor) -> bool:
    """Return whether `a` equals `b` exactly, after broadcasting their batch dimensions."""
    try:
        return a.shape[-1] == b.shape[-1] and bool(a.isclose(b, 0, 0, equal_nan=True).all())
    except RuntimeError:
        return False


def _unsupported_forward(model: GP, what: str) -> UnsupportedModel:
    return unsupported(
        model,
        f"its custom `forward` {what}. A spec can express only "
        "MultivariateNormal(mean(x), kernel(x)); write a product as (k1 * k2)(x)",
    )
