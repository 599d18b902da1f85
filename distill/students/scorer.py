"""Ask a teacher at measurement points, as cheaply as its answers allow."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops
from distill.backends.single_precision import SingleProducts
from distill.backends.threads import threads_for
from distill.errors import TrainingFailed
from distill.gp.prior import Prior
from distill.posterior.box import Box
from distill.run import Run
from distill.students.sampler import Sampler
from distill.students.targets import Groups, HeldOut, Targets, gaussian_kl, variance_floor
from distill.teachers.base import Teacher
from distill.teachers.exact import LARGE
from distill.teachers.stand_in import prior_of

_PIECE = 1_024  # Training points that are scored before the clock is read again.
_LEAST_SHARE = 0.25  # Of a budget's points, however large the teacher. Fewer leave gaps.
_PROBES, _HARMLESS_KL = 128, 1e-5  # Float32 is tried at so many rows; 1/1000 of the usual target.
_POINTS_PER_GROUP = 32  # Of a held-out set. Correlations vary little, so few groups settle them.


@dataclass(frozen=True)
class Scorer:
    """A teacher, and where to ask it.

    A network's training runs on one thread and asks for its targets only when it needs them, so
    the methods here take the threads that the teacher's size is worth.
    """

    teacher: Teacher
    sampler: Sampler

    @classmethod
    def of(cls, teacher: Teacher, box: Box, run: Run) -> Self:
        prior = prior_of(teacher, box, run)
        return cls(teacher, Sampler(box, teacher.anchors, prior, run.rng("anchors")))

    @property
    def prior(self) -> Prior:
        """The teacher's, or a rough one if it has none."""
        return self.sampler.prior

    def targets(self, x: Floats, run: Run, *, training: bool = False) -> Targets:
        """For `training`, only as many of the points as `max_seconds` leaves time for."""
        answers: list[tuple[Floats, Floats]] = []
        for part in np.array_split(x, range(_PIECE, len(x), _PIECE) if training else 1):
            if answers and run.out_of_time:
                break
            with threads_for(self.teacher.size), np.errstate(over="ignore", invalid="ignore"):
                answers.append(self.teacher.moments(part, self._ops(run, training)))
        mean, variance = (np.concatenate(column) for column in zip(*answers, strict=True))
        if not (np.isfinite(mean).all() and np.isfinite(variance).all()):
            raise TrainingFailed("the teacher overflows inside the bounds; narrow them")
        x = x[: len(mean)]
        floor = variance_floor(self.prior, x, mean)
        return Targets(x, mean, variance + floor, floor)

    def means(self, x: Floats, run: Run) -> Targets:
        """Targets without a variance, which is what costs O(n^2) a point."""
        with threads_for(self.teacher.size):
            mean = self.teacher.means(x, run.xp)
        return Targets(x, mean, np.full(len(x), np.nan), variance_floor(self.prior, x, mean))

    def affordable(self, count: int) -> int:
        """`count` points, or fewer for a teacher so large that they would take most of the job."""
        if self.teacher.units is None:
            return count
        return int(count * np.clip((LARGE / self.teacher.size) ** 2, _LEAST_SHARE, 1))

    def groups(self, x: Floats, run: Run, *, training: bool = False) -> Groups:
        with threads_for(self.teacher.size):
            mean, covariance = self.teacher.joint(x, self._ops(run, training))
        return Groups(x, mean, covariance, variance_floor(self.prior, x, mean))

    def held_out(self, count: int, purpose: str, run: Run) -> HeldOut:
        rng, count = run.rng(purpose), max(self.affordable(count), count // 2)
        return HeldOut(
            self.targets(self.sampler.data(count, rng), run),
            self.targets(self.sampler.uniform(count, rng), run),
            self.groups(self.sampler.groups(count // _POINTS_PER_GROUP, rng), run),
        )

    def _ops(self, run: Run, training: bool) -> Ops:
        """What judges a student is always computed in float64."""
        return self._quickest if training and run.xp is NUMPY else run.xp

    @cached_property
    def _quickest(self) -> Ops:
        """Float32, if it makes no difference at the data, where the variance is smallest."""
        posterior = self.teacher.units
        if posterior is None or posterior.size < LARGE:
            return NUMPY
        single, x = SingleProducts(posterior.whitener), self.sampler.anchors[:_PROBES]
        (mean, variance), exact = posterior.moments(x, single), posterior.moments(x)
        kl = gaussian_kl(NUMPY, mean - exact[0], variance, exact[1])
        return single if kl.max() < _HARMLESS_KL else NUMPY
