"""The result of training."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.data.bounds import range_of
from distill.data.reading import TableReading
from distill.options import Options
from distill.pipeline.ledger import Ledger
from distill.pipeline.observations import Observations
from distill.pipeline.origin import Origin
from distill.posterior.base import Posterior
from distill.posterior.box import Box
from distill.posterior.units import Units
from distill.report.fidelity import Fidelity
from distill.report.verdict import Memory
from distill.students.base import Student
from distill.students.kernel import KernelStudent
from distill.teachers.base import Teacher
from distill.teachers.exact import ExactTeacher
from distill.teachers.review import FEWEST_ROWS_TO_FIT, TeacherReport
from distill.teachers.shared import SharedTeacher


@dataclass(frozen=True, eq=False)
class Distillation:
    """`teachers` hold the original data; the students have also seen `distilled` observations.

    Each output has a teacher and a student. If they are `shared`, those teachers are its
    `outputs`, and there is one student for all.

    Attributes:
        origin: what is known of the first table, besides its rows.
    """

    units: Units
    output_names: tuple[str, ...]
    teachers: tuple[Teacher, ...]
    students: tuple[Student[Any], ...]
    distilled: int
    options: Options
    fidelity: Fidelity
    ledger: Ledger
    origin: Origin
    shared: SharedTeacher | None = None

    @property
    def box(self) -> Box:
        return self.units.box

    @property
    def reading(self) -> TableReading:
        return self.origin.reading

    def search_bounds(self, observations: Observations) -> Floats:
        """Return where suggestions may lie, d x 2 in the user's units.

        A stated end of the bounds holds. An unstated one is drawn in to the outermost row, since
        nothing says that a setting beyond it can be run.
        """
        bounds, ends = self.units.bounds, self.origin.unstated_ends
        if ends is None:
            return bounds
        ends = np.where(np.isnan(ends), bounds, ends)
        reach = range_of(np.vstack([ends.T, self.ledger.trusted(observations).x]))
        reach = reach.clip(bounds[:, :1], bounds[:, 1:])
        # With one end stated beyond all rows, their range leaves no room to search.
        return np.where(ends[:, :1] >= ends[:, 1:], bounds, reach)

    @property
    def reports(self) -> list[TeacherReport]:
        return [output.teacher for output in self.fidelity.outputs]

    @cached_property
    def keeps_rows(self) -> bool:
        return all(teacher.rows is not None for teacher in self.teachers)

    @cached_property
    def noise_variances(self) -> Floats:
        """What a new measurement adds to each output's variance, in the GP's units."""
        pairs = zip(cycle(self.students), self.teachers, strict=False)
        return np.array([one.noise_variance(teacher.noise_variance) for one, teacher in pairs])

    @property
    def factorised(self) -> tuple[Teacher, ...]:
        """The teacher whose covariance each student follows."""
        return (self.shared.unit,) if self.shared else self.teachers

    @property
    def kernel_nodes(self) -> list[int]:
        """In the kernel of each of those."""
        return [len(list(one.prior.kernel.walk())) if one.prior else 1 for one in self.factorised]

    @property
    def memory(self) -> Memory:
        sizes = [output.teacher.size for output in self.fidelity.outputs]
        own = (one.numbers(size) for one, size in zip(self.factorised, sizes, strict=False))
        teachers = sum(own) + sum(sizes[len(self.students) :])
        students = sum(student.cost.numbers for student in self.students)
        return Memory(student=8 * students, teacher=8 * teachers)

    @cached_property
    def unscaled(self) -> list[int]:
        """The outputs that had no row when they were distilled, and so have no scale yet."""
        return [i for i, one in enumerate(self.reports) if one.fitted is False and one.rows == 0]

    def guessing(self, observations: Observations) -> NDArray[np.bool_]:
        """Mark the outputs with an unfitted kernel and, `observations` included, too few rows."""
        pending = (~np.isnan(observations.y[self.distilled :])).sum(axis=0)
        return np.array(
            [
                report.fitted is False and (report.rows or 0) + count < FEWEST_ROWS_TO_FIT
                for report, count in zip(self.reports, pending, strict=True)
            ]
        )

    def scaled_to(self, observations: Observations) -> "Distillation":
        """With `unscaled` priors at the level and spread of what has been observed."""
        teachers, students = list(self.teachers), list(self.students)
        seen = self.ledger.remembered(observations).seen(self.units)
        for i in self.unscaled:
            if isinstance(teacher := teachers[i], ExactTeacher) and not self.shared:
                teachers[i] = teacher = teacher.scaled_to(seen.y[seen.of_output(i), i])
                students[i] = KernelStudent(teacher.posterior)
        return replace(self, teachers=tuple(teachers), students=tuple(students))

    def posteriors(self, observations: Observations) -> tuple[Posterior[Any], ...]:
        """Each student's, once it has seen those of the `observations` that are pending."""
        return self.given(observations[self.distilled :].seen(self.units))

    def given(self, seen: Observations) -> tuple[Posterior[Any], ...]:
        """Each student's posterior, given these rows in the GP's units."""
        if not len(seen):
            return tuple(student.posterior for student in self.students)
        columns: Any = [slice(None)] if self.shared else range(len(self.students))
        news = (seen.rows(i, self.noise_variances[i]) for i in columns)
        return tuple(
            student.conditioned(rows) if len(rows.y) else student.posterior
            for student, rows in zip(self.students, news, strict=True)
        )
