"""The kernel students that are worth trying for a teacher."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from distill.posterior.kernel import KernelPosterior
from distill.run import Run
from distill.runtime.graphs import operations_of
from distill.students.candidate import Attempt, Candidate
from distill.students.distillation_data import DistillationData
from distill.students.kernel import KernelStudent
from distill.students.oracle import TeacherOracle
from distill.students.projection import SIZES, projections
from distill.students.targets import ValidationResult, stopping_kl

# A kernel student must reach this share of the stopping KL. A projection errs most where the
# variance is least, which is near the rows, where it is used.
_ROOM_TO_SPARE = 1 / 3


@dataclass(frozen=True)
class _KernelCandidate(Candidate):
    """A kernel student with `size` inducing points.

    The candidates share one selection of pivots, so `students` yields the right one only if they
    are attempted from the smallest up.
    """

    data: DistillationData
    size: int
    students: Callable[[], Iterator[KernelPosterior]]

    @cached_property
    def operations(self) -> int:
        return kernel_operations(self.data.oracle, self.size, self.size)

    def attempt(self, run: Run, *, is_last: bool) -> Attempt | None:
        run, validation = run.part(0.0, 1.0, "trying kernel features"), self.data.validation
        if (student := next(self.students(), None)) is None:
            return None
        kl, met, _ = validation.evaluate(*student.moments(validation.points.x), run.options)
        run.report(1.0, kl)
        # A kernel student can simply grow, so it must meet more than a network that is out of
        # steps.
        met = met and kl <= _ROOM_TO_SPARE * stopping_kl(run.options)
        met = met and validation.has_close_correlations(student, run.options)
        return Attempt(
            ValidationResult(kl=kl, met=met, passes=met), lambda _: KernelStudent(student)
        )


def kernel_candidates(data: DistillationData, least: float, most: float) -> list[Candidate]:
    """List the kernel students that take from `least` to under `most` operations."""
    oracle = data.oracle
    sizes = [size for size in SIZES if least <= kernel_operations(oracle, size, size) < most]
    students = cache(lambda: projections(oracle, data.first_targets, sizes, data.run))
    return [_KernelCandidate(data, size, students) for size in sizes]


def kernel_operations(oracle: TeacherOracle, size: int, rank: int) -> int:
    """Count the operations of a kernel student of this shape, without computing one."""
    support, ones = oracle.teacher.support, np.ones(size)
    points = np.resize(support, (size, support.shape[1]))
    square, factor = (np.broadcast_to(1.0, (size, columns)) for columns in (size, rank))
    blank = KernelPosterior(oracle.prior, points, ones, square, ones, factor)
    return operations_of(blank, oracle.sampler.domain)
