"""A sparse GP on a teacher's rows, whose kernel values serve the mean and the variance alike."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.gp.node import Node
from distill.gp.prior import Prior
from distill.nn.embedding import Embedding
from distill.posterior.base import VARIANCE_FLOOR
from distill.posterior.learned_kernel import LearnedKernel
from distill.posterior.local import SMOOTH_MINIMUM, SUMS, LocalGPs

# The explained variance is summed in this many bands, from the surest weights to the least sure.
BANDS = 4
# A network is told what the variance would be if only these shares of the residual were left.
_RESIDUAL_SHARES = (0.003, 0.03, 0.3)
TINY = 1e-30  # This is added to a variance before its logarithm or its reciprocal is taken.
# Float32 would overflow, so a coordinate is clipped at this multiple of the centres' largest. A
# stationary kernel has long been 0 there.
_FARTHEST = 1e9


class SparseValues(NamedTuple):
    """A sparse GP at N points. The kernel's values have an item for each term.

    Attributes:
        variance: `g + r`, in units of `std^2`.
        lowering: the logarithm of the least of that and the local GPs' variances, over `g + r`.
        summaries: the logarithm of that least variance; then the logarithms of parts of `g + r`
            over the whole, and of the local GPs' sums.
    """

    z: Tensor
    kernels: list[Tensor]  # Each is N x M.
    diagonals: list[Tensor]
    mean: Tensor
    variance: Tensor
    lowering: Tensor
    summaries: Tensor


@dataclass(frozen=True, eq=False)
class SparseGP:
    """With Z the first m of the M `centres`, and `phi(x) = k(x, Z) basis`:

        mean(x) = prior mean(x) + k(x, centres) weights
        g(x)    = sum_i s_i phi_i(x)^2,    r(x) = k(x, x) - |phi(x)|^2

    `basis` whitens the kernel features, and rotates them so that the posterior of their weights
    has independent variances `s`. So one product gives both the explained variance `g` and the
    prior's residual `r`. These use the kernel divided by `std^2`, which float32 can hold.

    Attributes:
        weights: M x 1, as in a `KernelMean`.
        variances: m x BANDS. Each row has its `s` in the column of its band, and 0 elsewhere.
        local: sparse GPs on blocks of the centres, which are tighter near those. A student whose
            teacher has a smooth variance does without them.
        learned: for a teacher without a kernel, the one that `prior` has in its place.
        float32: whether stationary terms run in a network's precision, which was seen to suffice.
        whiteners: for some terms of a sum, the position and the m x m whitener of that term alone.
            What a term leaves unexplained stays, however near a row is for the other terms.
    """

    prior: Prior
    centres: Floats
    weights: Floats
    basis: Floats
    variances: Floats
    embedding: Embedding
    learned: LearnedKernel | None = None
    float32: bool = False
    whiteners: tuple[tuple[int, Floats], ...] = ()
    local: LocalGPs | None = None

    @property
    def summaries(self) -> int:
        """The number of summaries of the variance at a point."""
        return len(_PARTS.T) + len(self.whiteners) + (SUMS if self.local else 0)

    def coordinates(self, xp: Ops, x: Tensor) -> Tensor:
        """Return the points as the kernel reads them."""
        if self.learned:
            return self.learned.coordinates(xp, self.embedding(xp, x))
        return self.prior.scale_inputs(xp, x)

    @cached_property
    def scaled_centres(self) -> Floats:
        return np.asarray(self.coordinates(NUMPY, self.centres))

    @cached_property
    def std(self) -> float:
        """The prior's usual std at the centres."""
        return float(self.prior.output_scaling.scale * np.sqrt(self._usual_variance))

    @cached_property
    def terms(self) -> list[Node]:
        """The terms of the kernel's sum, divided by `std^2`."""
        return self.prior.kernel.scale(1 / self._usual_variance).terms()

    def covariance(self, xp: Ops, a: Tensor, b: Tensor) -> Tensor:
        """Return the prior covariance between two sets of coordinates, divided by `std^2`."""
        return _total(term.cross_covariance(xp, a, b) for term in self.terms)

    def __call__(self, xp: Ops, x: Tensor, *, inside: bool) -> SparseValues:
        z, centres = self.coordinates(xp, x), xp.constant(self.scaled_centres)
        # A period's phase, and a polynomial's growth, need float64 far from the data.
        single = [self.float32 and term.stationary and not term.periods for term in self.terms]
        rounded = xp.to_network(z if inside or not any(single) else self._clipped(xp, z))
        pairs = list(zip(self.terms, (rounded if one else z for one in single), strict=True))
        kernels = [term.cross_covariance(xp, own, centres) for term, own in pairs]
        diagonals = [term.diagonal(xp, own) for term, own in pairs]
        kernel, prior = (
            _total(parts if all(single) else map(xp.from_network, parts))
            for parts in (kernels, diagonals)
        )
        weights = xp.constant(self.weights * np.sqrt(self._usual_variance))
        mean = self.prior.mean_at(xp, z) + self.std * xp.from_network(kernel @ weights)

        inducing = range(len(self.basis))
        phi = xp.columns(kernel, inducing) @ xp.constant(self.basis)
        sums = (phi * phi) @ xp.constant(np.insert(self.variances, 0, 1.0, axis=1))
        residual = xp.maximum(prior - xp.columns(sums, [0]), VARIANCE_FLOOR * prior)
        parts = xp.affine(xp.concat([sums, residual]), _PARTS, np.full(_PARTS.shape[1], TINY))
        variance = xp.from_network(xp.columns(parts, [0]))
        logs = [xp.to_network(xp.log(parts))]
        for i, whitener in self.whiteners:
            own = xp.times_upper(xp.columns(kernels[i], inducing), xp.constant(whitener))
            left = xp.from_network(xp.maximum(diagonals[i] - xp.sum_squares(own), 0.0))
            logs.append(xp.to_network(xp.log(left + _RESIDUAL_SHARES[0] * variance)))
        mixing, lowering = np.eye(self.summaries), 0.0
        mixing[0, 1 : len(_PARTS.T) + len(self.whiteners)] = -1
        if self.local:
            logs.append(self.local(xp, kernel, prior, variance))
            mixing[-SUMS:, :1] = SMOOTH_MINIMUM
            lowering = xp.from_network(logs[-1] @ xp.constant(SMOOTH_MINIMUM))
        summaries = xp.concat(logs) @ xp.constant(mixing)
        return SparseValues(z, kernels, diagonals, mean, variance, lowering, summaries)

    @cached_property
    def _usual_variance(self) -> float:
        variances = self.prior.kernel.diagonal(NUMPY, self.scaled_centres)
        return float(np.median(variances)) or float(variances.max()) or 1.0

    def _clipped(self, xp: Ops, z: Tensor) -> Tensor:
        size = np.abs(self.scaled_centres).max(axis=0)
        limit = _FARTHEST * np.where(size > 0, size, 1.0)
        return xp.minimum(xp.maximum(z, xp.constant(-limit)), xp.constant(limit))


def _total(parts: Iterable[Tensor]) -> Tensor:
    return reduce(operator.add, parts)


def _parts() -> Floats:
    """Return the matrix that maps `[|phi|^2, bands of g, r]` to `g + r` and the parts of it."""
    shares = np.array([[0, *[1] * BANDS, share] for share in (1, *_RESIDUAL_SHARES)])
    bands = np.eye(BANDS, BANDS + 2, 1) + _RESIDUAL_SHARES[0] * shares[0]
    return np.ascontiguousarray(np.vstack([shares, bands]).T)


_PARTS = _parts()
