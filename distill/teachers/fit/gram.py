"""A kernel's matrix at the training rows, and the derivatives through it."""

import torch

from distill.backends.ops import Tensor
from distill.backends.torch_ops import TorchOps
from distill.gp.kernels import Kernel

# Autograd makes some thirty passes over a kernel's values. On a strip, they stay in the cache.
_STRIP_VALUES = 2**16
_FAR = 80.0  # exp(-80) is as good as 0, and subnormal numbers slow a factorisation several times.
_COINCIDENT = 1e-12  # A smaller squared distance is the rounding error of an expanded square.


class Gram:
    """`kernel` at the points `x`, by strips of its upper triangle. Its parameters are tensors."""

    def __init__(self, kernel: Kernel, x: torch.Tensor) -> None:
        xp, n = _Expanding(x.device), len(x)
        self.diagonal = kernel.diagonal(xp, x)[:, 0]
        self._strips: dict[int, torch.Tensor] = {}
        start = 0
        while start < n:
            stop = n if x.is_cuda else start + max(_STRIP_VALUES // (n - start), 1)
            self._strips[start] = kernel.between(xp, x[start:stop], x[start:])
            start = stop

    @torch.no_grad()
    def upper(self, diagonal: torch.Tensor) -> torch.Tensor:
        """A new n x n matrix with this `diagonal`, of which only the upper triangle counts."""
        matrix = diagonal.new_zeros(len(diagonal), len(diagonal))
        for start, strip in self._strips.items():
            matrix[start : start + len(strip), start:] = strip
        matrix.diagonal().copy_(diagonal)
        return matrix

    def gradient(
        self, by: torch.Tensor, slope: torch.Tensor, diagonal: torch.Tensor
    ) -> torch.Tensor:
        """Of `sum(slope * K) / 2`, for the upper triangle of a symmetric `slope`, which is lost."""
        outputs, weights = [diagonal], [slope.diagonal() / 2]
        slope.triu_(1)
        for start, strip in self._strips.items():
            outputs.append(strip)
            weights.append(slope[start : start + len(strip), start:])
        return torch.autograd.grad(outputs, by, weights)[0]


class _Expanding(TorchOps):
    def exp(self, x: Tensor) -> Tensor:
        with torch.no_grad():  # The slope out there is as good as 0 too, so it needs no mask.
            x.clamp_(min=-_FAR)
        return torch.exp(x)

    def squared_distance(self, a: Tensor, b: Tensor, *, rough: bool = False) -> Tensor:
        """As one matrix product, forwards and backwards."""
        centre = b.detach().mean(0)
        a, b = a - centre, b - centre
        left = self.concat([-2 * a, self.sum_squares(a), self.fill(a, 1.0)])
        squared = left @ self.concat([b, self.fill(b, 1.0), self.sum_squares(b)]).T
        return torch.threshold(squared, _COINCIDENT, 0.0) if rough else squared
