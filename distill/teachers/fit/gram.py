"""The kernel matrix at the training inputs, and its derivatives by the hyperparameters."""

import torch

from distill.backends.ops import Tensor
from distill.backends.torch_ops import TorchOps
from distill.gp.kernels import Kernel

# Autograd makes some thirty passes over a kernel's values. In strips of this size, they stay in the
# processor's cache.
_STRIP_VALUES = 2**16
# Exponents are clipped at minus this, since subnormal numbers slow a factorisation severalfold.
_FAR = 80.0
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
            self._strips[start] = kernel.cross_covariance(xp, x[start:stop], x[start:])
            start = stop

    @torch.no_grad()
    def upper(self, diagonal: torch.Tensor) -> torch.Tensor:
        """Return a new n x n matrix with this `diagonal`. Only its upper triangle is filled."""
        matrix = diagonal.new_zeros(len(diagonal), len(diagonal))
        for start, strip in self._strips.items():
            matrix[start : start + len(strip), start:] = strip
        matrix.diagonal().copy_(diagonal)
        return matrix

    def gradient(
        self, by: torch.Tensor, gram_gradient: torch.Tensor, diagonal: torch.Tensor
    ) -> torch.Tensor:
        """Differentiate `sum(gram_gradient * K) / 2` by the tensor `by`.

        `gram_gradient` is symmetric. Only its upper triangle is read, and it is overwritten.
        """
        outputs, weights = [diagonal], [gram_gradient.diagonal() / 2]
        gram_gradient.triu_(1)
        for start, strip in self._strips.items():
            outputs.append(strip)
            weights.append(gram_gradient[start : start + len(strip), start:])
        return torch.autograd.grad(outputs, by, weights)[0]


class _Expanding(TorchOps):
    def exp(self, x: Tensor) -> Tensor:
        with torch.no_grad():  # The derivative out there is as good as 0 too, so it needs no mask.
            x.clamp_(min=-_FAR)
        return torch.exp(x)

    def squared_distance(self, a: Tensor, b: Tensor, *, rough: bool = False) -> Tensor:
        """Expand the square, so that it is one matrix product, forwards and backwards."""
        centre = b.detach().mean(0)
        a, b = a - centre, b - centre
        left = self.concat([-2 * a, self.sum_squares(a), self.fill(a, 1.0)])
        squared = left @ self.concat([b, self.fill(b, 1.0), self.sum_squares(b)]).T
        return torch.threshold(squared, _COINCIDENT, 0.0) if rough else squared
