"""Queries a teacher at measurement points, as cheaply as the accuracy allows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops
from distill.backends.single_precision import SingleProducts
from distill.backends.threads import threads_for
from distill.domain.domain import Domain
from distill.errors import TrainingFailed
from distill.gp.prior import Prior
from distill.nn.embedding import Embedding
from distill.run import Run
from distill.students.sampler import Sampler
from distill.students.targets import Groups, Targets, ValidationSet, gaussian_kl, variance_floor
from distill.teachers.base import Teacher

_PIECE = 1_024  # The clock is read again after each piece of this many training points.
# A teacher of more rows than this answers fewer points, but at least this share of them.
_LARGE, _LEAST_SHARE = 2_000, 0.25
_FEWEST_FOR_FLOAT32 = 1_000  # With fewer rows, the kernel takes longer than the product does.
# Float32 is tried at this many rows, and used if it costs under this KL, which is a thousandth of
# the default target.
_PROBES, _HARMLESS_KL = 128, 1e-5
# A validation set has one group for this many points, since correlations vary little.
_POINTS_PER_GROUP = 24


@dataclass(frozen=True)
class TeacherOracle:
    """A teacher, and a sampler of the points at which to query it.

    A network's training runs on one thread and asks for its targets only when it needs them, so the
    methods here take the threads that the teacher's size is worth.
    """

    teacher: Teacher
    sampler: Sampler

    @classmethod
    def of(cls, teacher: Teacher, training_inputs: Floats, domain: Domain, run: Run) -> Self:
        return cls(teacher, Sampler(domain, training_inputs, teacher.prior, run.rng("anchors")))

    @property
    def prior(self) -> Prior:
        return self.teacher.prior

    def embedding(self, x: Floats) -> Embedding:
        """Standardise the points `x`, and scale down the inputs that matter less to the teacher."""
        sensitivity, inputs = self.sampler.sensitivity, self.sampler.domain.inputs
        factor, scales = np.zeros(len(inputs)), self.prior.input_scaling.scale
        np.divide(sensitivity, x.std(axis=0) * sensitivity.max(), out=factor, where=sensitivity > 0)
        return Embedding(
            shift=tuple(x.mean(axis=0).tolist()),
            factor=tuple(factor.tolist()),
            periods=tuple(sorted({(i, abs(p * scales[i])) for i, p in self.prior.kernel.periods})),
            levels=tuple((i, inputs.level_counts[i]) for i in inputs.categorical),
        )

    def targets(self, x: Floats, run: Run, *, training: bool = False) -> Targets:
        """Query the mean and the variance. For `training`, stop when `max_seconds` runs out."""

        def moments(part: Floats) -> tuple[Floats, Floats]:
            with threads_for(self.teacher.size), np.errstate(over="ignore", invalid="ignore"):
                return self.teacher.moments(part, self.ops(run, training))

        mean, variance = self.in_pieces(moments, x, run, training)
        return self.checked(x[: len(mean)], mean, variance)

    @staticmethod
    def in_pieces(
        query: Callable[[Floats], Sequence[Floats]], x: Floats, run: Run, training: bool
    ) -> list[Floats]:
        """Return `query(x)`, or for `training` only as much of it as there is time for."""
        answers: list[Sequence[Floats]] = []
        for part in np.array_split(x, range(_PIECE, len(x), _PIECE) if training else 1):
            if answers and run.out_of_time:
                break
            answers.append(query(part))
        return [np.concatenate(column) for column in zip(*answers, strict=True)]

    def checked(self, x: Floats, mean: Floats, variance: Floats) -> Targets:
        if not (np.isfinite(mean).all() and np.isfinite(variance).all()):
            raise TrainingFailed("the teacher overflows inside the bounds; narrow them")
        floor = variance_floor(self.prior, x, mean)
        return Targets(x, mean, variance + floor, floor)

    def affordable(self, count: int) -> int:
        """Return `count`, or fewer for a teacher so large that it would take most of the job."""
        if self.teacher.kernel_posterior is None:
            return count
        return int(count * np.clip((_LARGE / self.teacher.size) ** 2, _LEAST_SHARE, 1))

    def groups(self, x: Floats, run: Run, *, training: bool = False) -> Groups:
        with threads_for(self.teacher.size):
            mean, covariance = self.teacher.joint(x, self.ops(run, training))
        return Groups(x, covariance, variance_floor(self.prior, x, mean))

    def validation_set(self, count: int, purpose: str, run: Run) -> ValidationSet:
        rng = run.rng(purpose)
        count = max(self.affordable(count), count // 2)
        return ValidationSet(
            near_data=self.targets(self.sampler.like_data(count, rng), run),
            uniform=self.targets(self.sampler.uniform(count, rng), run),
            groups=self.groups(self.sampler.groups(count // _POINTS_PER_GROUP, rng), run),
        )

    def ops(self, run: Run, training: bool) -> Ops:
        """Return the operations for a query.

        What judges a student is always computed in float64.
        """
        return self._quickest if training and run.xp is NUMPY else run.xp

    @cached_property
    def _quickest(self) -> Ops:
        """Float32 products, if they make no difference at the data, where the variance is least."""
        posterior = self.teacher.kernel_posterior
        if posterior is None or posterior.size < _FEWEST_FOR_FLOAT32:
            return NUMPY
        single, x = SingleProducts(posterior.whitener), self.sampler.training_inputs[:_PROBES]
        (mean, variance), exact = posterior.moments(x, single), posterior.moments(x)
        kl = gaussian_kl(NUMPY, mean - exact[0], variance, exact[1])
        return single if kl.max() < _HARMLESS_KL else NUMPY
