"""The kernel students that are worth trying for a teacher."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from distill.posterior.kernel import KernelPosterior
from distill.run import Run
from distill.runtime.graphs import operations_of
from distill.students.course import Course
from distill.students.kernel import KernelStudent
from distill.students.plan import Plan, Result
from distill.students.projection import SIZES, projections
from distill.students.scorer import Scorer
from distill.students.targets import Standing, aim

# Of the aim. A projection errs most where the variance is least, which is where rows are asked for.
_ROOM_TO_SPARE = 1 / 3


@dataclass(frozen=True)
class _KernelPlan(Plan):
    """`students` has this plan's next, if the plans are attempted in their order."""

    course: Course
    size: int
    students: Callable[[], Iterator[KernelPosterior]]

    @cached_property
    def operations(self) -> int:
        return kernel_operations(self.course.scorer, self.size, self.size)

    def attempt(self, run: Run, *, last_hope: bool) -> Result | None:
        run, validation = run.part(0.0, 1.0, "trying kernel features"), self.course.validation
        if (student := next(self.students(), None)) is None:
            return None
        kl, met, _ = validation.standing(*student.moments(validation.points.x), run.options)
        run.report(1.0, kl)
        # It can simply grow, so it is held to more than a network that has used up its steps.
        met = met and kl <= _ROOM_TO_SPARE * aim(run.options)
        met = met and validation.correlated(student, run.options)
        return Result(Standing(kl, met, met), lambda _: KernelStudent(student))


def kernel_plans(course: Course, least: float, most: float) -> list[Plan]:
    """With operations from `least` to under `most`."""
    scorer = course.scorer
    sizes = [size for size in SIZES if least <= kernel_operations(scorer, size, size) < most]
    students = cache(lambda: projections(scorer, course.first, sizes, course.run))
    return [_KernelPlan(course, size, students) for size in sizes]


def kernel_operations(scorer: Scorer, size: int, rank: int) -> int:
    """Of a kernel student of this shape, without making one."""
    support, ones = scorer.teacher.support, np.ones(size)
    points = np.resize(support, (size, support.shape[1]))
    square, factor = (np.broadcast_to(1.0, (size, columns)) for columns in (size, rank))
    blank = KernelPosterior(scorer.prior, points, ones, square, ones, factor)
    return operations_of(blank, scorer.sampler.box)
