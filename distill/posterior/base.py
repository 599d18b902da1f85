"""What every posterior offers. All of it is latent, and in the user's units."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import numpy as np

from distill.backends.numpy_ops import NUMPY, blocks
from distill.backends.ops import Floats, Ops, Tensor
from distill.gp.draws import Draw

State = TypeVar("State")

# A variance is a difference of terms of the prior's size, so below this share it is rounding error.
VARIANCE_FLOOR = 1e-15
# Float64 cannot tell variances apart below about this share of the prior's.
RESOLUTION = 1e-12


@dataclass(frozen=True)
class At(Generic[State]):
    """A posterior at N points. `state` is what it needs to relate them to other points."""

    mean: Tensor  # N x 1
    variance: Tensor  # N x 1
    state: State


@dataclass(frozen=True)
class LastLayer:
    """Gaussian weights on F features `phi`: mean `phi . mean`, variance `|phi factor|^2`."""

    mean: Floats  # F
    factor: Floats  # F x K

    def with_feature(self, *, mean: float, std: float) -> "LastLayer":
        """With one more feature, whose weight is independent of the others."""
        factor = np.pad(self.factor, ((0, 1), (0, 1 if std else 0)))
        if std:
            factor[-1, -1] = std
        return LastLayer(np.append(self.mean, mean), factor)


@dataclass(frozen=True)
class Stream:
    """The random numbers of one draw, which depend on nothing but the seed and its `index`."""

    seed: int
    index: int
    path: tuple[int, ...] = ()

    def branch(self, part: int) -> Self:
        return type(self)(self.seed, self.index, (*self.path, part))

    def rng(self) -> np.random.Generator:
        key = (*self.path, self.index)
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))


class Posterior(ABC, Generic[State]):
    @abstractmethod
    def at(self, xp: Ops, x: Tensor, *, inside: bool = False) -> At[State]:
        """At the points `x`. `inside` promises that all lie in the bounds, which can save work."""

    @abstractmethod
    def covariance(self, xp: Ops, a: At[State], b: At[State]) -> Tensor:
        """N x M."""

    def magnitude(self, xp: Ops, at: At[State]) -> Tensor:
        """N x 1: the size of the terms that make up each variance, and so of its rounding error."""
        return at.variance

    def mean_alone(self, xp: Ops, x: Tensor, *, inside: bool = False) -> Tensor:
        """The mean of `at`. A graph drops what is unused, so few need a formula of their own."""
        return self.at(xp, x, inside=inside).mean

    def explained(
        self, xp: Ops, x: Tensor, seen: At[State], weights: Floats, *, inside: bool = False
    ) -> Tensor:
        """`covariance(x, seen) weights`: what observations add to `mean_alone`."""
        covariance = self.covariance(xp.observing, xp.settled(self.at, x, inside=inside), seen)
        return covariance @ xp.observed(weights, (0,))

    @abstractmethod
    def basis(self, xp: Ops, at: At[State]) -> Tensor:
        """All that a `draw` needs to know of each point."""

    @abstractmethod
    def draw(self, stream: Stream) -> Draw:
        """One function minus the mean, from N rows of the `basis` to N values."""

    @abstractmethod
    def features(self, xp: Ops, x: Tensor) -> Tensor:
        """N x F features of points inside the bounds. The last is the remainder's std."""

    @abstractmethod
    def last_layer(self) -> LastLayer:
        """The weights that turn `features` into the mean and the variance."""

    @property
    @abstractmethod
    def size(self) -> int:
        """m: the number of features under the last layer."""

    @property
    def footprint(self) -> int:
        """The most values that a point takes at any stage."""
        return self.size

    @property
    def unit(self) -> float:
        """About what a value of 1 in its network stands for, in the user's units."""
        return 1.0

    @property
    def hands_over(self) -> bool:
        """Whether another formula answers outside the bounds, so that `inside` matters."""
        return False

    @property
    def each(self) -> "tuple[Posterior[Any], ...]":
        """Its outputs one by one. Only `at`, `mean_alone` and `basis` serve several at once."""
        return (self,)

    def moments(self, x: Floats, xp: Ops = NUMPY) -> tuple[Floats, Floats]:
        """The mean and the variance at any number of points, as flat arrays."""
        mean, variance = np.empty(len(x)), np.empty(len(x))
        for rows in self.blocks(len(x)):
            at = self.at(xp, xp.constant(x[rows]))
            mean[rows], variance[rows] = xp.numpy(at.mean)[:, 0], xp.numpy(at.variance)[:, 0]
        return mean, variance

    def blocks(self, count: int) -> Iterator[slice]:
        """Slices of `count` points, small enough that memory does not grow with `count`."""
        return blocks(count, self.footprint)
