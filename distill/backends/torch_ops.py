"""The array operations in torch, for autograd and for CUDA."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from distill.backends.ops import Floats, Ops, Tensor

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

    def inverse_square(self, x: Tensor) -> Tensor:
        if self.dtype == torch.float32:
            return _InverseSquare.apply(x)  # type: ignore[no-untyped-call]
        return x.pow(-2)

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


class _InverseSquare(torch.autograd.Function):
    """Computes `x^-2` for training, where the derivative of `pow` would be a fifth of a step."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor) -> torch.Tensor:
        inverse = x.reciprocal()
        result = inverse * inverse
        context.derivative = inverse.mul_(result).mul_(-2)
        return result

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        return context.derivative.mul_(gradients[0])
