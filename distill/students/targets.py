"""The teacher's answers at measurement points, and the functional KL from them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.gp.prior import Prior
from distill.posterior.base import RESOLUTION, Posterior

# A noise-free teacher's variance falls to 0 at its data. No network follows that, so it is trained
# towards a slightly larger one, which errs on the cautious side.
_FLOOR_OF_A_LOW_VARIANCE = 1e-3


def gaussian_kl(xp: Ops, error: Tensor, variance: Tensor, teacher_variance: Tensor) -> Tensor:
    """Return KL(student || teacher) between marginals whose means differ by `error`."""
    ratio = variance / teacher_variance
    return 0.5 * (error * error / teacher_variance + ratio - 1 - xp.log(ratio))


def variance_floor(prior: Prior, x: Floats, mean: Floats) -> Floats:
    """Return the least variance that float64 resolves. It is added to both sides of a KL."""
    rounding_of_the_mean = (1e-14 * mean) ** 2
    return np.asarray(RESOLUTION * prior.variances(x) + rounding_of_the_mean + 1e-200)


@dataclass(frozen=True)
class Targets:
    """The teacher's answers at the N points `x`, as flat arrays. `variance` includes `floor`."""

    x: Floats
    mean: Floats
    variance: Floats
    floor: Floats

    def __len__(self) -> int:
        return len(self.x)

    @property
    def scale(self) -> float:
        """The std of the function's values over the points."""
        return float(np.sqrt(self.mean.var() + np.mean(self.variance)))

    @property
    def trainable_floor(self) -> float:
        """The amount that is added to the variances that a network is trained towards."""
        return _FLOOR_OF_A_LOW_VARIANCE * float(np.quantile(self.variance, 0.25))

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def join(self, other: "Targets") -> Self:
        """Append the points of `other`, which has at least these fields."""
        pairs = ((column, getattr(other, name)) for name, column in vars(self).items())
        return type(self)(*map(np.concatenate, pairs))

    def kl(self, mean: Floats, variance: Floats) -> Floats:
        kl = gaussian_kl(NUMPY, mean - self.mean, variance + self.floor, self.variance)
        return np.asarray(np.maximum(kl, 0))

    def std_ratio(self, variance: Floats) -> Floats:
        return np.sqrt((variance + self.floor) / self.variance)


@dataclass(frozen=True)
class Groups:
    """The teacher's joint answers at G groups of g nearby points. `x` is G x g x d."""

    x: Floats
    covariance: Floats  # G x g x g
    floor: Floats

    @cached_property
    def correlation(self) -> Floats:
        return self._correlation(self.covariance)

    def error_of(self, correlation: Floats) -> float:
        """Return the mean absolute error of these correlations, off their diagonals."""
        apart = ~np.eye(self.x.shape[1], dtype=bool)
        return float(np.abs(correlation - self.correlation)[:, apart].mean())

    def correlation_error(self, student: Posterior[Any]) -> float:
        at = student.marginals(NUMPY, self.x)
        return self.error_of(self._correlation(student.covariance(NUMPY, at, at)))

    def _correlation(self, covariance: Floats) -> Floats:
        std = np.sqrt(np.maximum(covariance.diagonal(axis1=1, axis2=2), 0) + self.floor)
        return np.asarray(covariance / (std[:, :, None] * std[:, None, :]))


@dataclass(frozen=True)
class ValidationSet:
    """The teacher's answers at points that training does not see."""

    near_data: Targets
    uniform: Targets
    groups: Groups

    @cached_property
    def points(self) -> Targets:
        return self.near_data.join(self.uniform)

    def mean_kls(self, mean: Floats, variance: Floats) -> tuple[float, float]:
        """Return the mean KLs near the data and across the bounds, from answers at `points`."""
        data, domain = self.averages(self.points.kl(mean, variance))
        return float(data), float(domain)

    def averages(self, values: Floats) -> list[Floats]:
        """Average values at `points`, separately near the data and across the bounds."""
        return [part.mean(axis=0) for part in np.split(values, [len(self.near_data)])]
