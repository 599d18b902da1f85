"""The teacher's answers at measurement points, and the functional KL from them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from distill.backends.numpy_ops import NUMPY, blocks
from distill.backends.ops import Floats, Ops, Tensor
from distill.backends.single_precision import SingleProducts
from distill.errors import TrainingFailed
from distill.gp.prior import Prior
from distill.options import Options
from distill.pipeline.memory import CHEAP_SIZE
from distill.posterior.base import Posterior
from distill.posterior.kernel import KernelPosterior
from distill.report.verdict import MOST_UNDER_HALF
from distill.run import Run
from distill.students.sampler import GROUP_SIZE, Sampler

# Float64 cannot tell variances apart below about this share of the prior's, so both get it added.
RESOLUTION = 1e-12

_PROGRESS_STEPS = 16
_LEAST_SHARE = 0.25
_PROBES, _HARMLESS_KL = 128, 1e-5

# Stopping asks for less than the target, so that other points than these meet it too.
_MARGIN = 0.75
_USUAL_TARGET = 0.01
_STRAY_STDS = 0.006
_CORRELATION_ERROR = 0.04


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


class Verdict(NamedTuple):
    kl: float  # The larger of the two.
    met: bool  # The KLs and the std are good enough to stop at.
    correlated: bool  # So are the correlations.


@dataclass(frozen=True)
class HeldOut:
    """Points that training does not see."""

    data: Targets
    domain: Targets
    groups: Groups

    def judge(self, student: Posterior[Any], options: Options) -> Verdict:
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
        return Verdict(
            kl, met, met and self.groups.correlation_error(student) <= _CORRELATION_ERROR * slack
        )


@dataclass(frozen=True)
class Teacher:
    """A GP's posterior, the inputs that it is conditioned on, and where to ask it."""

    prior: Prior
    posterior: Posterior[Any]
    support: Floats
    sampler: Sampler

    def targets(self, x: Floats, run: Run, *, training: bool = False) -> Targets:
        """For `training`, only as many of the points as `max_seconds` leaves time for."""
        answers: list[tuple[Floats, Floats]] = []
        for i, part in enumerate(np.array_split(x, _PROGRESS_STEPS if training else 1)):
            if answers and run.out_of_time:
                break
            with np.errstate(over="ignore", invalid="ignore"):
                answers.append(self.posterior.moments(part, self._ops(run, training)))
            if training:
                run.report((i + 1) / _PROGRESS_STEPS)
        mean, variance = (np.concatenate(column) for column in zip(*answers, strict=True))
        if not (np.isfinite(mean).all() and np.isfinite(variance).all()):
            raise TrainingFailed("the teacher overflows inside the bounds; narrow them")
        x = x[: len(mean)]
        floor = self._floor(x, mean)
        return Targets(x, mean, variance + floor, floor)

    def means(self, x: Floats, run: Run) -> Targets:
        """Targets without a variance, which is what costs O(n^2) a point."""
        assert isinstance(self.posterior, KernelPosterior)
        xp, mean = run.xp, np.empty(len(x))
        for rows in self.posterior.blocks(len(x)):
            mean[rows] = xp.numpy(self.posterior.mean_alone(xp, xp.constant(x[rows])))[:, 0]
        return Targets(x, mean, np.full(len(x), np.nan), self._floor(x, mean))

    def affordable(self, count: int) -> int:
        """`count` points, or fewer for a teacher so large that they would take most of the job."""
        if not isinstance(self.posterior, KernelPosterior):
            return count
        return int(count * np.clip((CHEAP_SIZE / self.posterior.size) ** 2, _LEAST_SHARE, 1))

    def groups(self, x: Floats, run: Run, *, training: bool = False) -> Groups:
        xp = self._ops(run, training)
        mean, covariance = np.empty(x.shape[:2]), np.empty((len(x), GROUP_SIZE, GROUP_SIZE))
        for rows in blocks(len(x), GROUP_SIZE * self.posterior.size):
            at = self.posterior.at(xp, xp.constant(x[rows]))
            mean[rows] = xp.numpy(at.mean)[..., 0]
            covariance[rows] = xp.numpy(self.posterior.covariance(xp, at, at))
        return Groups(x, mean, covariance, self._floor(x, mean))

    def held_out(self, count: int, purpose: str, run: Run) -> HeldOut:
        rng, count = run.rng(purpose), max(self.affordable(count), count // 2)
        return HeldOut(
            self.targets(self.sampler.data(count, rng), run),
            self.targets(self.sampler.uniform(count, rng), run),
            self.groups(self.sampler.groups(count // 32, rng), run),
        )

    def _ops(self, run: Run, training: bool) -> Ops:
        """What judges a student is always computed in float64."""
        return self._quickest if training and run.xp is NUMPY else run.xp

    @cached_property
    def _quickest(self) -> Ops:
        """Float32, if it makes no difference at the data, where the variance is smallest."""
        posterior = self.posterior
        if not isinstance(posterior, KernelPosterior) or posterior.size < CHEAP_SIZE:
            return NUMPY
        single, x = SingleProducts(posterior.whitener), self.sampler.anchors[:_PROBES]
        (mean, variance), exact = posterior.moments(x, single), posterior.moments(x)
        kl = gaussian_kl(NUMPY, mean - exact[0], variance, exact[1])
        return single if kl.max() < _HARMLESS_KL else NUMPY

    def _floor(self, x: Floats, mean: Floats) -> Floats:
        prior = self.prior.variance_at(NUMPY, self.prior.scaled(NUMPY, x))[..., 0]
        rounding_of_the_mean = (1e-14 * mean) ** 2
        return np.asarray(RESOLUTION * prior + rounding_of_the_mean + 1e-200)
