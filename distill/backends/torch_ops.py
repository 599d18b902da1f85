"""The array operations in torch, for autograd and for CUDA."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from distill.backends.numpy_ops import NUMPY, NumpyOps
from distill.backends.ops import LARGEST_EXPANDED_SQUARE, Floats, Ops, Tensor
from distill.backends.threads import threads_for

# Only an array of this many values is cached on the device. Copying a smaller one is quick.
_MIN_CACHED_VALUES = 2**18


class TorchOps(Ops):
    def __init__(self, device: torch.device, dtype: torch.dtype = torch.float64) -> None:
        self.device, self.dtype = device, dtype
        self._cache: dict[int, tuple[object, Any]] = {}

    def constant(self, value: Any) -> Tensor:
        if isinstance(value, torch.Tensor):
            return value
        array = np.asarray(value, dtype=np.float64)

        def convert() -> torch.Tensor:
            shareable = np.require(array, requirements=["C", "W"])
            return torch.as_tensor(shareable, dtype=self.dtype, device=self.device)

        # A large square matrix is a Cholesky factor or its inverse, which every block of points
        # needs, so it is copied to the device only once.
        large = array.size >= _MIN_CACHED_VALUES and array.shape == array.shape[:1] * 2
        return self.once(value, convert) if large else convert()

    def once(self, owner: object, make: Callable[[], Any]) -> Any:
        cached = self._cache.get(id(owner))
        if cached is None or cached[0] is not owner:  # In a copy of this object, the ids are stale.
            cached = self._cache[id(owner)] = (owner, make())
        return cached[1]

    def numpy(self, x: Tensor) -> Floats:
        return np.asarray(x.detach().cpu().double().numpy())

    def affine(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return torch.nn.functional.linear(x, self.constant(weight).T, self.constant(bias))

    def exp(self, x: Tensor) -> Tensor:
        return torch.exp(x)

    def log(self, x: Tensor) -> Tensor:
        return torch.log(x)

    def sqrt(self, x: Tensor) -> Tensor:
        return torch.sqrt(x)

    def sin(self, x: Tensor) -> Tensor:
        return torch.sin(x)

    def tanh(self, x: Tensor) -> Tensor:
        return torch.tanh(x)

    def silu(self, x: Tensor) -> Tensor:
        return torch.nn.functional.silu(x)

    def softplus(self, x: Tensor) -> Tensor:
        return torch.nn.functional.softplus(x, threshold=40)

    def round(self, x: Tensor) -> Tensor:
        return torch.round(x)

    def maximum(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.clamp(a, min=b)

    def minimum(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.clamp(a, max=b)

    def equal(self, a: Tensor, b: Tensor) -> Tensor:
        return (a == b).to(self.dtype)

    def fill(self, x: Tensor, value: float) -> Tensor:
        return x.new_full((*x.shape[:-1], 1), value)

    def sum_squares(self, x: Tensor) -> Tensor:
        return x.square().sum(-1, keepdim=True)

    def columns(self, x: Tensor, which: Sequence[int]) -> Tensor:
        span = range(which[0], which[-1] + 1)
        return x[..., span.start : span.stop] if list(which) == list(span) else x[..., list(which)]

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(parts), dim=-1)

    def squared_distance(self, a: Tensor, b: Tensor, *, rough: bool = False) -> Tensor:
        if a.requires_grad or b.requires_grad:
            return (a.unsqueeze(-2) - b.unsqueeze(-3)).square().sum(-1)
        return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist").square()


class GradientOps(TorchOps):
    """Float64 operations on the CPU, for a posterior's first derivatives by its N x d points.

    Its two costly steps are several times quicker than in plain torch. `products` carries out the
    triangular ones, on as many threads as they are worth.
    """

    def __init__(self, products: NumpyOps = NUMPY) -> None:
        super().__init__(torch.device("cpu"))
        self._products = products

    def times_upper(self, x: Tensor, upper: Tensor) -> Tensor:
        return _TimesUpper.apply(x, upper.numpy(), self._products)  # type: ignore[no-untyped-call]

    def squared_distance(self, a: Tensor, b: Tensor, *, rough: bool = False) -> Tensor:
        centre = b.mean(0)
        return _SquaredDistance.apply(a - centre, b - centre, rough)  # type: ignore[no-untyped-call]


class _TimesUpper(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, upper: Floats, products: NumpyOps) -> torch.Tensor:
        context.upper, context.products = upper, products
        with threads_for(len(upper)):
            return torch.from_numpy(products.times_upper(x.detach().numpy(), upper))

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        with threads_for(len(context.upper)):
            result = context.products.times_lower(gradients[0].numpy(), context.upper)
        return torch.from_numpy(result), None, None


class _SquaredDistance(torch.autograd.Function):
    """The squared distance to constant points `b`, without an N x M x d array of differences."""

    @staticmethod
    def forward(context: Any, a: torch.Tensor, b: torch.Tensor, rough: bool) -> torch.Tensor:
        context.save_for_backward(a, b)
        norms = b.square().sum(1)
        if rough or norms.max() > LARGEST_EXPANDED_SQUARE:
            return torch.from_numpy(NUMPY.squared_distance(a.detach().numpy(), b.numpy()))
        return torch.addmm(norms, a, b.T, alpha=-2).add_(a.square().sum(1, keepdim=True))

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        (a, b), (gradient,) = context.saved_tensors, gradients
        return 2 * (a * gradient.sum(1, keepdim=True) - gradient @ b), None, None
