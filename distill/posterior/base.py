"""The interface of a posterior over p latent functions, on transformed inputs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import numpy as np

from distill.backends.numpy_ops import NUMPY, blocks
from distill.backends.ops import Floats, Ops, Tensor
from distill.gp.draws import Draw

State = TypeVar("State")

# A posterior variance is the prior's less a sum of squares, so under this share of the prior's it
# is rounding error. No variance is reported lower.
VARIANCE_FLOOR = 1e-15
# Float64 cannot tell variances apart below about this share of the prior's.
RESOLUTION = 1e-12


@dataclass(frozen=True)
class Marginals(Generic[State]):
    """A posterior's marginals at N points.

    Attributes:
        mean: N x p.
        variance: N x p, or N x 1 if all outputs have the same.
        state: the intermediate values from which covariances and draws at these points follow.
    """

    mean: Tensor
    variance: Tensor
    state: State


@dataclass(frozen=True)
class LastLayer:
    """Gaussian weights on F features `phi`.

    The function's mean is `phi . mean`, and its variance is `|phi factor|^2`.
    """

    mean: Floats  # F
    factor: Floats  # F x K

    def with_feature(self, *, mean: float, std: float) -> "LastLayer":
        """Append a feature whose weight is independent of the others."""
        factor = np.pad(self.factor, ((0, 1), (0, 1 if std else 0)))
        if std:
            factor[-1, -1] = std
        return LastLayer(np.append(self.mean, mean), factor)


@dataclass(frozen=True)
class RandomStream:
    """The random numbers of one draw, which depend on nothing but the seed and its `index`."""

    seed: int
    index: int
    path: tuple[int, ...] = ()

    def branch(self, part: int) -> Self:
        """Return an independent stream, for one part of a posterior."""
        return type(self)(self.seed, self.index, (*self.path, part))

    def rng(self) -> np.random.Generator:
        key = (*self.path, self.index)
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))


class Posterior(ABC, Generic[State]):
    """A Gaussian over p independent functions, whose covariances are equal up to a scale.

    `marginals`, `mean_only` and `draw_basis` serve all p at once. For covariances, draws and
    features, take one function from `outputs` first.
    """

    @abstractmethod
    def marginals(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Marginals[State]:
        """Return the marginals at `x`, N x d.

        `inside` promises that every point lies in the bounds, so that a fallback can be skipped.
        """

    @abstractmethod
    def covariance(self, xp: Ops, a: Marginals[State], b: Marginals[State]) -> Tensor:
        """Return the covariance between the N points of `a` and the M of `b`, N x M."""

    @abstractmethod
    def draw_basis(self, xp: Ops, at: Marginals[State]) -> Tensor:
        """Return the values at each point that a function from `draw` reads."""

    @abstractmethod
    def draw(self, stream: RandomStream) -> Draw:
        """Draw one function minus the mean. It maps N rows of `draw_basis` to N values."""

    @abstractmethod
    def features(self, xp: Ops, x: Tensor) -> Tensor:
        """Return the N x F features of the neural linear model, for points inside the bounds.

        The last feature is the std of the remainder: the variance that the others do not carry.
        """

    @abstractmethod
    def last_layer(self) -> LastLayer:
        """Return the weights that turn `features` into the mean and the variance."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number m of basis functions under the last layer."""

    def variance_scale(self, xp: Ops, at: Marginals[State]) -> Tensor:
        """Return the size of the terms that make up each variance, which sets its rounding."""
        return at.variance

    def mean_only(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Tensor:
        """Return the mean alone. A graph drops what is unused, so this default costs no more."""
        return self.marginals(xp, x, inside=inside).mean

    def covariance_times(
        self, xp: Ops, x: Tensor, seen: Marginals[State], weights: Floats, *, inside: bool = False
    ) -> Tensor:
        """Return `covariance(x, seen) @ weights`, which is what observations add to the mean."""
        at = xp.settled(self.marginals, x, inside=inside)
        return self.covariance(xp.observing, at, seen) @ xp.observed(weights, (0,))

    @property
    def footprint(self) -> int:
        """The most values that one point takes at any step, from which block sizes follow."""
        return self.size

    @property
    def output_scale(self) -> float:
        """The rough size of the latent value that a network's output of 1 stands for."""
        return 1.0

    @property
    def has_fallback(self) -> bool:
        """Whether another formula answers outside the bounds, so that `inside` matters."""
        return False

    @property
    def outputs(self) -> "tuple[Posterior[Any], ...]":
        """The posterior of each of the p functions by itself."""
        return (self,)

    def values(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the means and the variances of `marginals` at a few points, in float64."""
        at = self.marginals(NUMPY, x)
        return at.mean, at.variance

    def moments(self, x: Floats, xp: Ops = NUMPY) -> tuple[Floats, Floats]:
        """Return one function's mean and variance at any number of points, as flat arrays."""
        mean, variance = np.empty(len(x)), np.empty(len(x))
        for rows in self.blocks(len(x)):
            at = self.marginals(xp, xp.constant(x[rows]))
            mean[rows], variance[rows] = xp.numpy(at.mean)[:, 0], xp.numpy(at.variance)[:, 0]
        return mean, variance

    def blocks(self, count: int) -> Iterator[slice]:
        """Split `count` points into slices, so that memory does not grow with `count`."""
        return blocks(count, self.footprint)
