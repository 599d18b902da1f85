"""The teacher's answers at measurement points, and the functional KL from them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.gp.prior import Prior
from distill.options import Options
from distill.posterior.base import RESOLUTION, Posterior

MOST_UNDER_HALF = 0.01  # The gate: the share of points with under half the teacher's std.

# Stopping asks for less than the target, so that other points than these meet it too.
_MARGIN = 0.75
_LEAST_MARGIN = 0.85  # About what a KL varies by between sets of points.
# At the usual target it also asks that few stds stray by a quarter, and for close correlations.
_USUAL_TARGET, _STRAY_STDS, _CORRELATION_ERROR = 0.01, 0.006, 0.04

# A noise-free teacher's variance falls to 0 at its data. No network follows that, so it is trained
# towards a slightly larger one, which errs on the cautious side.
_FLOOR_OF_A_LOW_VARIANCE = 1e-3


def gaussian_kl(xp: Ops, error: Tensor, variance: Tensor, teacher_variance: Tensor) -> Tensor:
    """KL(student || teacher) between marginals whose means differ by `error`."""
    ratio = variance / teacher_variance
    return 0.5 * (error * error / teacher_variance + ratio - 1 - xp.log(ratio))


def variance_floor(prior: Prior, x: Floats, mean: Floats) -> Floats:
    """What is added to both variances, as float64 resolves no less."""
    rounding_of_the_mean = (1e-14 * mean) ** 2
    return np.asarray(RESOLUTION * prior.variances(x) + rounding_of_the_mean + 1e-200)


@dataclass(frozen=True)
class Targets:
    """Flat arrays for the N points `x`. `variance` includes `floor`; NaN is "not computed"."""

    x: Floats
    mean: Floats
    variance: Floats
    floor: Floats

    def __len__(self) -> int:
        return len(self.x)

    @property
    def scale(self) -> float:
        """The std of the function's values over the points."""
        return float(np.sqrt(self.mean.var() + np.nanmean(self.variance)))

    @property
    def precision(self) -> float:
        """The teacher's std where it is small, as a share of `scale`."""
        return float(np.sqrt(np.nanquantile(self.variance, 0.1))) / self.scale

    @property
    def trainable_floor(self) -> float:
        """What is added to the variances that a network is trained towards."""
        return _FLOOR_OF_A_LOW_VARIANCE * float(np.nanquantile(self.variance, 0.25))

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.x[rows], self.mean[rows], self.variance[rows], self.floor[rows])

    def join(self, *others: Self) -> Self:
        columns = zip(*(vars(part).values() for part in (self, *others)), strict=True)
        return type(self)(*(np.concatenate(column) for column in columns))

    def kl(self, mean: Floats, variance: Floats) -> Floats:
        kl = gaussian_kl(NUMPY, mean - self.mean, variance + self.floor, self.variance)
        return np.asarray(np.maximum(kl, 0))

    def std_ratio(self, variance: Floats) -> Floats:
        return np.sqrt((variance + self.floor) / self.variance)


@dataclass(frozen=True)
class Groups:
    """G groups of g nearby points: `x` is G x g x d, `mean` and `floor` G x g."""

    x: Floats
    mean: Floats
    covariance: Floats  # G x g x g
    floor: Floats

    @cached_property
    def correlation(self) -> Floats:
        return self._correlation(self.covariance)

    def error_of(self, correlation: Floats) -> float:
        """The mean absolute error between two different points of a group."""
        apart = ~np.eye(self.x.shape[1], dtype=bool)
        return float(np.abs(correlation - self.correlation)[:, apart].mean())

    def correlation_error(self, student: Posterior[Any]) -> float:
        at = student.at(NUMPY, self.x)
        return self.error_of(self._correlation(student.covariance(NUMPY, at, at)))

    def _correlation(self, covariance: Floats) -> Floats:
        std = np.sqrt(np.maximum(covariance.diagonal(axis1=1, axis2=2), 0) + self.floor)
        return np.asarray(covariance / (std[:, :, None] * std[:, None, :]))


class Standing(NamedTuple):
    kl: float  # The larger of the two.
    met: bool  # The KLs and the std are good enough to stop at.
    passes: bool  # They are good enough to keep, once there are no more steps to take.


@dataclass(frozen=True)
class HeldOut:
    """Points that training does not see."""

    data: Targets
    domain: Targets
    groups: Groups

    @cached_property
    def points(self) -> Targets:
        return self.data.join(self.domain)

    def kls(self, mean: Floats, variance: Floats) -> tuple[float, float]:
        """Near the data and across the bounds, from a student's answers at `points`."""
        data, domain = self.averages(self.points.kl(mean, variance))
        return float(data), float(domain)

    def averages(self, values: Floats) -> list[Floats]:
        """Near the data and across the bounds, of a value or a row of them at each of `points`."""
        return [part.mean(axis=0) for part in np.split(values, [len(self.data)])]

    def standing(self, mean: Floats, variance: Floats, options: Options) -> Standing:
        kl = float(np.nan_to_num(np.max(self.kls(mean, variance)), nan=np.inf))
        ratio, gated = self.points.std_ratio(variance), options.max_kl is not None
        safe = not (gated and np.mean(ratio < 0.5) > MOST_UNDER_HALF / 2)
        even = np.mean(np.abs(np.log(ratio)) > np.log(1.25)) <= _STRAY_STDS * _slack(options)
        passes = safe and kl <= aim(options) * _LEAST_MARGIN / _MARGIN
        return Standing(kl, bool(passes and even and kl <= aim(options)), passes)

    def correlated(self, student: Posterior[Any], options: Options) -> bool:
        return self.groups.correlation_error(student) <= correlation_aim(options)


def aim(options: Options) -> float:
    """The KL that a student must show on the validation points."""
    return _MARGIN * min(options.target_kl, options.max_kl or np.inf)


def correlation_aim(options: Options) -> float:
    return _LEAST_MARGIN * _CORRELATION_ERROR * _slack(options)


def _slack(options: Options) -> float:
    """The other demands loosen with the target, so that a generous one is still reached early."""
    return max(options.target_kl / _USUAL_TARGET, 1.0)
