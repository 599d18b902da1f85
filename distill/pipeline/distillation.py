"""The result of training."""

from dataclasses import dataclass
from typing import Any

from distill.options import Options
from distill.posterior.box import Box
from distill.report.fidelity import Fidelity
from distill.report.verdict import Memory
from distill.students.base import Student
from distill.teachers.base import Teacher


@dataclass(frozen=True, eq=False)
class Distillation:
    """`teachers` hold the original data; the students have also seen `distilled` observations."""

    box: Box
    output_names: tuple[str, ...]
    teachers: tuple[Teacher, ...]
    students: tuple[Student[Any], ...]
    distilled: int
    options: Options
    fidelity: Fidelity

    @property
    def noise_variances(self) -> tuple[float, ...]:
        """What a new measurement adds to each output's variance."""
        pairs = zip(self.students, self.teachers, strict=True)
        return tuple(student.noise_variance(teacher.noise_variance) for student, teacher in pairs)

    @property
    def memory(self) -> Memory:
        sizes = (output.teacher.size for output in self.fidelity.outputs)
        teachers = sum(one.numbers(size) for one, size in zip(self.teachers, sizes, strict=True))
        students = sum(student.cost.numbers for student in self.students)
        return Memory(student=8 * students, teacher=8 * teachers)
