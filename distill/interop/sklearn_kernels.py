"""Splits a scikit-learn kernel into a latent kernel tree and a noise variance."""

import math

import numpy as np
from sklearn.gaussian_process import kernels

from distill import limits
from distill.backends.ops import Floats
from distill.interop.drafts import Draft, add_kernels, multiply_kernels
from distill.interop.source import recognise, unsupported

_KNOWN = (
    kernels.Sum,
    kernels.Product,
    kernels.Exponentiation,
    kernels.WhiteKernel,
    kernels.ConstantKernel,
    kernels.RBF,
    kernels.Matern,
    kernels.RationalQuadratic,
    kernels.ExpSineSquared,
    kernels.DotProduct,
)


def latent_kernel(kernel: kernels.Kernel, inputs: int) -> Draft | None:
    """Return the tree of `kernel` with every `WhiteKernel` as 0, or None if nothing remains."""
    names = ", ".join(cls.__name__ for cls in _KNOWN)
    base = recognise(kernel, _KNOWN, ("__call__", "diag"), f"a spec can express only {names}")
    if base is kernels.WhiteKernel:
        return None
    if base is kernels.Exponentiation:
        if kernel.exponent <= 0:
            raise unsupported(kernel, f"the exponent must be positive, got {kernel.exponent}")
        node = latent_kernel(kernel.kernel, inputs)
        return None if node is None else _power(node, kernel)
    if base is kernels.Sum or base is kernels.Product:
        a, b = latent_kernel(kernel.k1, inputs), latent_kernel(kernel.k2, inputs)
        if a is None or b is None:
            return (a or b) if base is kernels.Sum else None
        return add_kernels(a, b) if base is kernels.Sum else multiply_kernels(a, b)
    if base is kernels.ConstantKernel:
        return {"type": "constant", "variance": kernel.constant_value}
    return _leaf(kernel, base, inputs) | {"dims": list(range(inputs))}


def white_variance(kernel: kernels.Kernel, x: Floats, *, free_only: bool = False) -> Floats:
    """Return the variance that the `WhiteKernel`s in `kernel` add to a measurement at each `x`.

    `free_only` leaves out those whose noise level is fixed.
    """
    if isinstance(kernel, kernels.WhiteKernel):
        left_out = free_only and kernel.hyperparameter_noise_level.fixed
        return np.full(len(x), 0.0 if left_out else float(kernel.noise_level))
    if isinstance(kernel, kernels.Exponentiation):
        whole = kernel.kernel.diag(x)
        white = white_variance(kernel.kernel, x, free_only=free_only)
        return np.asarray(whole**kernel.exponent - np.maximum(whole - white, 0) ** kernel.exponent)
    if not isinstance(kernel, kernels.KernelOperator):
        return np.zeros(len(x))
    a, b = (white_variance(part, x, free_only=free_only) for part in (kernel.k1, kernel.k2))
    if isinstance(kernel, kernels.Sum):
        return a + b
    return np.asarray(a * kernel.k2.diag(x) + b * (kernel.k1.diag(x) - a))


def _leaf(kernel: kernels.Kernel, base: type, inputs: int) -> Draft:
    if base is kernels.DotProduct:
        return {"type": "linear", "offset": kernel.sigma_0**2}
    node = {"lengthscale": np.squeeze(kernel.length_scale).astype(np.float64)}
    if base is kernels.RationalQuadratic:
        return {"type": "rational_quadratic", **node, "alpha": kernel.alpha}
    if base is kernels.ExpSineSquared:
        if inputs > 1:
            raise unsupported(
                kernel,
                f"over {inputs} inputs it takes the sine of a Euclidean distance, which is not a "
                "valid covariance: its matrices can have negative eigenvalues. Use a periodic "
                "kernel for each input, as GPyTorch's PeriodicKernel and the spec's `periodic` do",
            )
        return {"type": "periodic", **node, "period": kernel.periodicity}
    if base is kernels.RBF or kernel.nu == math.inf:
        return {"type": "rbf", **node}
    if kernel.nu not in (0.5, 1.5, 2.5):
        raise unsupported(kernel, f"nu must be 0.5, 1.5, 2.5 or inf, got {kernel.nu:g}")
    return {"type": "matern", "nu": kernel.nu, **node}


def _power(node: Draft, kernel: kernels.Exponentiation) -> Draft:
    """Return the tree `node` raised to the exponent of `kernel`, in closed form if possible."""
    power = float(kernel.exponent)
    bare = {name: value for name, value in node.items() if name != "variance"}
    match node["type"]:
        case "constant":
            raised = bare
        case "rbf" | "periodic":
            raised = bare | {"lengthscale": node["lengthscale"] / math.sqrt(power)}
        case "rational_quadratic":
            lengthscale = node["lengthscale"] / math.sqrt(power)
            raised = bare | {"lengthscale": lengthscale, "alpha": node["alpha"] * power}
        case "matern" if node["nu"] == 0.5:
            raised = bare | {"lengthscale": node["lengthscale"] / power}
        case "product":
            raised = bare | {"kernels": [_power(child, kernel) for child in node["kernels"]]}
        case "linear" | "polynomial" if power.is_integer():
            raised = bare | {"type": "polynomial", "degree": node.get("degree", 1) * int(power)}
        case _ if power.is_integer():
            limits.require(int(power), limits.KERNEL_NODES, "kernel nodes")
            raised = {"type": "product", "kernels": [bare] * int(power)}
        case kind:
            raise unsupported(kernel, f"a {kind} kernel takes only whole exponents, got {power:g}")
    return raised | {"variance": node.get("variance", 1.0) ** power}
