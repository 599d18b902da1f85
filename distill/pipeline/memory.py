"""Estimates the memory that a distillation needs, before it starts and without torch."""

import shutil
from collections.abc import Iterable

from distill import limits, machine
from distill.data.dataset import Dataset
from distill.errors import TooLarge
from distill.options import Options
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.teachers.base import TeacherSource
from distill.teachers.exact import factor_bytes
from distill.teachers.spec import Spec

# Python with torch takes this much, not counting the pages that the system can drop.
_PROCESS_BYTES = 200 * 10**6


def memory_to_train(source: Dataset | Spec, options: Options) -> int:
    """Return a lower bound on the bytes, so that work which would fit is never refused."""
    if isinstance(source, Dataset):
        return _PROCESS_BYTES + factor_bytes(
            source.x, limits.EXACT_ROWS, _copies_to_float32(options)
        )
    return _largest(source.teachers, options)


def memory_to_redistill(model: Distillation, observations: Observations, options: Options) -> int:
    """Return a lower bound on the bytes, as `memory_to_train` does."""
    latent = model.to_latent(model.row_index.in_use(observations))
    teachers = (one.updatable_teacher().condition(latent.rows(one.columns)) for one in model.groups)
    return _largest(teachers, options)


def require_memory(needed: int) -> None:
    if needed > (limit := machine.memory()):
        raise TooLarge(
            f"the teacher needs at least {needed / 1e9:.2f} GB of memory, and this process may "
            f"use {limit / 1e9:.2f} GB. Give it more, or use fewer rows or inducing points; a "
            f"dataset of over {limits.EXACT_ROWS:,} distinct rows gets a sparse teacher, which "
            "needs little",
            code="out_of_memory",
        )


def _largest(teachers: Iterable[TeacherSource], options: Options) -> int:
    """Return the most that any one teacher needs, since groups are distilled one after another."""
    return _PROCESS_BYTES + max(
        teacher.least_memory(_copies_to_float32(options)) for teacher in teachers
    )


def _copies_to_float32(options: Options) -> bool:
    """Return whether a large factor will be copied to float32, as it is for queries on a CPU."""
    # Only torch could tell for sure whether there is a GPU, so its driver is taken for one.
    cpu = options.device == "cpu" or (options.device == "auto" and not shutil.which("nvidia-smi"))
    return cpu and options.method == "fkl"
