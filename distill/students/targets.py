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

# The fidelity gate fails a student whose std is under half the teacher's at more than this share of
# the points.
MOST_UNDER_HALF = 0.01

# Training stops at this share of the target, so that the report's points meet the target too.
_MARGIN = 0.75
_LEAST_MARGIN = 0.85  # A KL varies between sets of points by about the rest of this share.
# At this target KL, stopping also needs at most this share of stds to be off by a quarter, and at
# most this mean error of the correlations.
_USUAL_TARGET, _STRAY_STDS, _CORRELATION_ERROR = 0.01, 0.006, 0.04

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
    """The teacher's answers at the N points `x`, as flat arrays.

    `variance` includes `floor`, and is NaN where it was not computed.
    """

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
        """The amount that is added to the variances that a network is trained towards."""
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
    """The teacher's joint answers at G groups of g nearby points. `x` is G x g x d."""

    x: Floats
    mean: Floats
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


class ValidationResult(NamedTuple):
    """How close a student is to its teacher on the validation set.

    Attributes:
        kl: the larger of the mean KLs near the data and across the bounds.
        met: whether the KLs and the stds are good enough to stop training.
        passes: whether they are good enough to keep the student, once no steps are left.
    """

    kl: float
    met: bool
    passes: bool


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

    def evaluate(self, mean: Floats, variance: Floats, options: Options) -> ValidationResult:
        kl = float(np.nan_to_num(np.max(self.mean_kls(mean, variance)), nan=np.inf))
        ratio = self.points.std_ratio(variance)
        safe = options.max_kl is None or not np.mean(ratio < 0.5) > MOST_UNDER_HALF / 2
        even = np.mean(np.abs(np.log(ratio)) > np.log(1.25)) <= _STRAY_STDS * _slack(options)
        passes = safe and kl <= stopping_kl(options) * _LEAST_MARGIN / _MARGIN
        return ValidationResult(
            kl=kl, met=bool(passes and even and kl <= stopping_kl(options)), passes=passes
        )

    def has_close_correlations(self, student: Posterior[Any], options: Options) -> bool:
        return self.groups.correlation_error(student) <= stopping_correlation_error(options)


def stopping_kl(options: Options) -> float:
    """Return the KL that a student must show on the validation set."""
    return _MARGIN * min(options.target_kl, options.max_kl or np.inf)


def stopping_correlation_error(options: Options) -> float:
    return _LEAST_MARGIN * _CORRELATION_ERROR * _slack(options)


def _slack(options: Options) -> float:
    """Return the factor by which a generous target KL loosens the other criteria too."""
    return max(options.target_kl / _USUAL_TARGET, 1.0)
