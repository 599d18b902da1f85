"""Converts GPyTorch's kernels and means to the nodes of a spec, one output at a time."""

import sys
from collections.abc import Sequence
from functools import reduce

import numpy as np
from gpytorch import kernels, means
from torch import Tensor

from distill.backends.ops import Floats
from distill.interop.drafts import Draft, add_kernels, multiply_kernels
from distill.interop.source import recognise, unsupported

CORRELATED = "correlates the outputs, and a spec has independent ones. Fit a GP for each output"

_KERNELS = (
    kernels.ScaleKernel,
    kernels.AdditiveKernel,
    kernels.ProductKernel,
    kernels.RBFKernel,
    kernels.MaternKernel,
    kernels.RQKernel,
    kernels.PeriodicKernel,
    kernels.LinearKernel,
    kernels.PolynomialKernel,
    kernels.ConstantKernel,
)
# Each KeOps kernel computes the same function as the plain kernel that it maps to.
_KEOPS: dict[type, type] = {
    kernels.keops.RBFKernel: kernels.RBFKernel,
    kernels.keops.MaternKernel: kernels.MaternKernel,
    kernels.keops.PeriodicKernel: kernels.PeriodicKernel,
}
_CORRELATING = (kernels.MultitaskKernel, kernels.LCMKernel, kernels.IndexKernel)
_APPROXIMATING = (kernels.InducingPointKernel, kernels.GridKernel, kernels.RFFKernel)
_MEANS = (means.ZeroMean, means.ConstantMean, means.LinearMean)


def output_values(parameter: Tensor, output: int, width: int = 1) -> Floats:
    """Return the `width` values of `parameter` for one output. Outputs may share their values."""
    rows = parameter.detach().numpy().astype(np.float64).reshape(-1, width)
    return np.asarray(rows[output if len(rows) > 1 else 0])


def kernel_node(kernel: kernels.Kernel, columns: Sequence[int], output: int) -> Draft:
    """Return the kernel tree for calling `kernel` on the inputs at `columns`."""
    if kernel.active_dims is not None:
        columns = [columns[i] for i in kernel.active_dims.reshape(-1).tolist()]
    return forward_node(kernel, columns, output)


def mean_node(mean: means.Mean, output: int) -> Draft:
    reason = "a spec's mean is a ZeroMean, a ConstantMean or a LinearMean"
    match recognise(mean, _MEANS, ("forward", "__call__"), reason):
        case means.ConstantMean:
            return {"type": "constant", "value": output_values(mean.constant, output).item()}
        case means.LinearMean:
            weights = output_values(mean.weights, output, mean.weights.shape[-2])
            bias = 0.0 if mean.bias is None else output_values(mean.bias, output).item()
            return {"type": "linear", "weights": weights, "bias": bias}
    return {"type": "constant", "value": 0.0}


def forward_node(kernel: kernels.Kernel, columns: Sequence[int], output: int) -> Draft:
    """Return the kernel tree for `kernel.forward`, whose `active_dims` are already in `columns`."""
    base = _kernel_class(kernel)
    match base:
        case kernels.ScaleKernel:
            # A `ScaleKernel` adopts its base kernel's `active_dims`, so they are not applied twice.
            node = forward_node(kernel.base_kernel, columns, output)
            scale = output_values(kernel.outputscale, output).item()
            return node | {"variance": scale * node.get("variance", 1.0)}
        case kernels.AdditiveKernel | kernels.ProductKernel:
            nodes = [kernel_node(child, columns, output) for child in kernel.kernels]
            return reduce(
                add_kernels if base is kernels.AdditiveKernel else multiply_kernels, nodes
            )
        case kernels.ConstantKernel:
            return {"type": "constant", "variance": output_values(kernel.constant, output).item()}
    return _leaf(kernel, base, len(columns), output) | {"dims": list(columns)}


def _leaf(kernel: kernels.Kernel, base: type, inputs: int, output: int) -> Draft:
    def values(parameter: Tensor) -> Floats:
        return output_values(parameter, output, parameter.shape[-1]).squeeze()

    match base:
        case kernels.RBFKernel:
            return {"type": "rbf", "lengthscale": values(kernel.lengthscale)}
        case kernels.MaternKernel:
            return {"type": "matern", "nu": kernel.nu, "lengthscale": values(kernel.lengthscale)}
        case kernels.RQKernel:
            lengthscale, alpha = values(kernel.lengthscale), values(kernel.alpha)
            return {"type": "rational_quadratic", "lengthscale": lengthscale, "alpha": alpha}
        # GPyTorch divides by the lengthscale here, where a spec divides by its square.
        case kernels.PeriodicKernel:
            lengthscale = np.sqrt(values(kernel.lengthscale))
            period = values(kernel.period_length)
            return {"type": "periodic", "lengthscale": lengthscale, "period": period}
        case kernels.LinearKernel:
            return {"type": "linear", "lengthscale": 1 / np.sqrt(values(kernel.variance))}
        case kernels.PolynomialKernel:
            if not float(kernel.power).is_integer():
                raise unsupported(kernel, f"the power must be a whole number, got {kernel.power}")
            degree = int(kernel.power)
            return {"type": "polynomial", "degree": degree, "offset": values(kernel.offset)}
    # BoTorch's CategoricalKernel averages over its inputs, whereas a spec's kernel sums.
    return {"type": "categorical", "lengthscale": values(kernel.lengthscale) * inputs}


def _kernel_class(kernel: kernels.Kernel) -> type:
    """Return the supported class that `kernel` behaves as, or raise with the reason."""
    if isinstance(kernel, _CORRELATING):
        raise unsupported(kernel, CORRELATED)
    if isinstance(kernel, _APPROXIMATING):
        raise unsupported(
            kernel,
            "approximates another kernel, which a spec never does. Convert an exact or a "
            "variational GP, or distil the data itself",
        )
    # BoTorch is not imported here, since that changes GPyTorch's global settings. If the model uses
    # its kernel, it has been imported already.
    botorch = sys.modules.get("botorch.models.kernels.categorical")
    known = (*_KERNELS, botorch.CategoricalKernel) if botorch else _KERNELS
    names = ", ".join(cls.__name__ for cls in _KERNELS)
    reason = f"a spec can express only {names} and BoTorch's CategoricalKernel"
    base = recognise(kernel, (*known, *_KEOPS), ("forward", "__call__", "covar_dist"), reason)
    return _KEOPS.get(base, base)
