"""The teacher's answers at measurement points, and the functional KL from them."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.options import Options
from distill.posterior.base import Posterior
from distill.students.sampler import GROUP_SIZE

MOST_UNDER_HALF = 0.01  # The gate: the share of points with under half the teacher's std.

# Stopping asks for less than the target, so that other points than these meet it too.
_MARGIN = 0.75
# At the usual target it also asks that few stds stray by a quarter, and for close correlations.
_USUAL_TARGET, _STRAY_STDS, _CORRELATION_ERROR = 0.01, 0.006, 0.04


def gaussian_kl(xp: Ops, error: Tensor, variance: Tensor, teacher_variance: Tensor) -> Tensor:
    """KL(student || teacher) between marginals whose means differ by `error`."""
    ratio = variance / teacher_variance
    return 0.5 * (error * error / teacher_variance + ratio - 1 - xp.log(ratio))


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

    def correlation_error(self, student: Posterior[Any]) -> float:
        at = student.at(NUMPY, self.x)
        difference = self._correlation(student.covariance(NUMPY, at, at))
        difference -= self._correlation(self.covariance)
        return float(np.abs(difference[:, ~np.eye(GROUP_SIZE, dtype=bool)]).mean())

    def _correlation(self, covariance: Floats) -> Floats:
        std = np.sqrt(np.maximum(covariance.diagonal(axis1=1, axis2=2), 0) + self.floor)
        return np.asarray(covariance / (std[:, :, None] * std[:, None, :]))


class Standing(NamedTuple):
    kl: float  # The larger of the two.
    met: bool  # The KLs and the std are good enough to stop at.
    correlated: bool  # So are the correlations.


@dataclass(frozen=True)
class HeldOut:
    """Points that training does not see."""

    data: Targets
    domain: Targets
    groups: Groups

    def judge(self, student: Posterior[Any], options: Options) -> Standing:
        kls, ratios = [], []
        for targets in (self.data, self.domain):
            mean, variance = student.moments(targets.x)
            kls.append(targets.kl(mean, variance).mean())
            ratios.append(targets.std_ratio(variance))
        kl, gated = float(np.max(kls)), options.max_kl is not None
        # The other demands loosen with the target, so that a generous one is still reached early.
        slack = max(options.target_kl / _USUAL_TARGET, 1.0)
        stray = max(np.mean(np.abs(np.log(ratio)) > np.log(1.25)) for ratio in ratios)
        met = bool(
            kl <= _MARGIN * min(options.target_kl, options.max_kl or np.inf)
            and not (gated and np.mean(np.concatenate(ratios) < 0.5) > MOST_UNDER_HALF / 2)
            and stray <= _STRAY_STDS * slack
        )
        return Standing(
            kl, met, met and self.groups.correlation_error(student) <= _CORRELATION_ERROR * slack
        )
