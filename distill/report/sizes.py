"""How large a student is beside its teacher."""

from dataclasses import fields, is_dataclass

import numpy as np

from distill.gp.process import GP, Inducing
from distill.pipeline.distillation import Distillation
from distill.report.verdict import Memory

_BYTES = 8


def memory_of(model: Distillation) -> Memory:
    sizes = (output.teacher.size for output in model.fidelity.outputs)
    teachers = sum(map(_teacher_numbers, model.teachers, sizes))
    return Memory(student=_BYTES * numbers_in(model.students), teacher=_BYTES * teachers)


def numbers_in(part: object) -> int:
    if isinstance(part, np.ndarray):
        return part.size
    if is_dataclass(part):
        part = tuple(getattr(part, field.name) for field in fields(part))
    return sum(map(numbers_in, part)) if isinstance(part, tuple) else 0


def _teacher_numbers(gp: GP, size: int) -> int:
    """As a `KernelPosterior` on `size` points would count, without building it."""
    matrices = 2 if isinstance(gp.data, Inducing) else 1
    return size * (int(gp.data.x.shape[1]) + 2 + matrices * size)
