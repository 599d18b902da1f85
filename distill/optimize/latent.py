"""Evaluates latent posteriors in whichever way is quicker, counting the time to compile."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.domain.domain import Domain
from distill.posterior.base import Posterior
from distill.runtime.graph_cache import GraphCache
from distill.runtime.graphs import Interface
from distill.runtime.runner import Runtime

# NumPy computes this many values in less time than compiling a graph takes.
_FEW_VALUES = 2**16


@dataclass(frozen=True, eq=False)
class LatentMoments:
    """The marginals of the k outputs of some `posteriors`, on transformed inputs."""

    posteriors: Sequence[Posterior[Any]]
    graphs: GraphCache

    @classmethod
    def on(cls, domain: Domain, posteriors: Sequence[Posterior[Any]]) -> Self:
        """Take posteriors that share no graphs with a model's."""
        return cls(posteriors, GraphCache(Interface(domain.transformed)))

    def __call__(self, z: Floats, *, gradient: bool = False) -> list[Floats]:
        """Return the means and variances, N x k, and if asked their gradients, N x k x d."""
        if gradient or not self._is_small(z):
            mean, variance, _, *gradients = self._runtime.run(z, True, gradient, "float64", 1)
            return [mean, variance, *gradients]
        parts = [np.broadcast_arrays(*posterior.values(z)) for posterior in self.posteriors]
        return [np.hstack(moment) for moment in zip(*parts, strict=True)]

    def means(self, z: Floats) -> Floats:
        if not len(z):
            return np.empty((0, sum(len(posterior.outputs) for posterior in self.posteriors)))
        if self._is_small(z):
            return np.hstack([posterior.mean_only(NUMPY, z) for posterior in self.posteriors])
        return self._runtime.run(z, variance=False, precision="float64", threads=1)[0]

    def _is_small(self, z: Floats) -> bool:
        return len(z) * sum(posterior.footprint for posterior in self.posteriors) <= _FEW_VALUES

    @cached_property
    def _runtime(self) -> Runtime:
        return Runtime(self.posteriors, self.graphs)
