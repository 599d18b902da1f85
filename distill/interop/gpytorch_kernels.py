"""GPyTorch's kernels and means as nodes of a spec, one output of a batch at a time."""

import sys
from collections.abc import Sequence
from functools import reduce

import numpy as np
from gpytorch import kernels, means
from torch import Tensor

from distill.backends.ops import Floats
from distill.interop.drafts import Draft, plus, times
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
# The same formulas, computed another way.
_KEOPS: dict[type, type] = {
    kernels.keops.RBFKernel: kernels.RBFKernel,
    kernels.keops.MaternKernel: kernels.MaternKernel,
    kernels.keops.PeriodicKernel: kernels.PeriodicKernel,
}
_CORRELATING = (kernels.MultitaskKernel, kernels.LCMKernel, kernels.IndexKernel)
_APPROXIMATING = (kernels.InducingPointKernel, kernels.GridKernel, kernels.RFFKernel)
_MEANS = (means.ZeroMean, means.ConstantMean, means.LinearMean)


def row(parameter: Tensor, output: int, width: int = 1) -> Floats:
    """The `width` values that `output` has in `parameter`, which outputs may share."""
    rows = parameter.detach().numpy().astype(np.float64).reshape(-1, width)
    return np.asarray(rows[output if len(rows) > 1 else 0])


def kernel_node(kernel: kernels.Kernel, columns: Sequence[int], output: int) -> Draft:
    """What calling `kernel` on the inputs at `columns` computes."""
    if kernel.active_dims is not None:
        columns = [columns[i] for i in kernel.active_dims.reshape(-1).tolist()]
    return forward_node(kernel, columns, output)


def mean_node(mean: means.Mean, output: int) -> Draft:
    reason = "a spec's mean is a ZeroMean, a ConstantMean or a LinearMean"
    match recognise(mean, _MEANS, ("forward", "__call__"), reason):
        case means.ConstantMean:
            return {"type": "constant", "value": row(mean.constant, output).item()}
        case means.LinearMean:
            weights = row(mean.weights, output, mean.weights.shape[-2])
            bias = 0.0 if mean.bias is None else row(mean.bias, output).item()
            return {"type": "linear", "weights": weights, "bias": bias}
    return {"type": "constant", "value": 0.0}


def forward_node(kernel: kernels.Kernel, columns: Sequence[int], output: int) -> Draft:
    """As `kernel_node`, for `columns` from which `active_dims` have already been chosen."""
    base = _recognised(kernel)
    match base:
        case kernels.ScaleKernel:
            # It takes over its base kernel's `active_dims`, which then do not apply again.
            node = forward_node(kernel.base_kernel, columns, output)
            scale = row(kernel.outputscale, output).item()
            return node | {"variance": scale * node.get("variance", 1.0)}
        case kernels.AdditiveKernel | kernels.ProductKernel:
            nodes = [kernel_node(child, columns, output) for child in kernel.kernels]
            return reduce(plus if base is kernels.AdditiveKernel else times, nodes)
        case kernels.ConstantKernel:
            return {"type": "constant", "variance": row(kernel.constant, output).item()}
    return _leaf(kernel, base, len(columns), output) | {"dims": list(columns)}


def _leaf(kernel: kernels.Kernel, base: type, inputs: int, output: int) -> Draft:
    def values(parameter: Tensor) -> Floats:
        return row(parameter, output, parameter.shape[-1]).squeeze()

    match base:
        case kernels.RBFKernel:
            return {"type": "rbf", "lengthscale": values(kernel.lengthscale)}
        case kernels.MaternKernel:
            return {"type": "matern", "nu": kernel.nu, "lengthscale": values(kernel.lengthscale)}
        case kernels.RQKernel:
            lengthscale, alpha = values(kernel.lengthscale), values(kernel.alpha)
            return {"type": "rational_quadratic", "lengthscale": lengthscale, "alpha": alpha}
        case kernels.PeriodicKernel:  # It divides by its lengthscale, not by the square.
            lengthscale, period = np.sqrt(values(kernel.lengthscale)), values(kernel.period_length)
            return {"type": "periodic", "lengthscale": lengthscale, "period": period}
        case kernels.LinearKernel:
            return {"type": "linear", "lengthscale": 1 / np.sqrt(values(kernel.variance))}
        case kernels.PolynomialKernel:
            if not float(kernel.power).is_integer():
                raise unsupported(kernel, f"the power must be a whole number, got {kernel.power}")
            degree = int(kernel.power)
            return {"type": "polynomial", "degree": degree, "offset": values(kernel.offset)}
    # BoTorch's CategoricalKernel averages over its inputs, where the spec's sums.
    return {"type": "categorical", "lengthscale": values(kernel.lengthscale) * inputs}


def _recognised(kernel: kernels.Kernel) -> type:
    if isinstance(kernel, _CORRELATING):
        raise unsupported(kernel, CORRELATED)
    if isinstance(kernel, _APPROXIMATING):
        raise unsupported(
            kernel,
            "approximates another kernel, which a spec never does. Convert an exact or a "
            "variational GP, or distil the data itself",
        )
    # Importing BoTorch changes GPyTorch's global settings; a model that uses it has done so.
    botorch = sys.modules.get("botorch.models.kernels.categorical")
    known = (*_KERNELS, botorch.CategoricalKernel) if botorch else _KERNELS
    names = ", ".join(cls.__name__ for cls in _KERNELS)
    reason = f"a spec can express only {names} and BoTorch's CategoricalKernel"
    base = recognise(kernel, (*known, *_KEOPS), ("forward", "__call__", "covar_dist"), reason)
    return _KEOPS.get(base, base)
