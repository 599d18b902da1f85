"""The least memory that a distillation needs, known before it starts and without torch."""

import shutil
from collections.abc import Iterable

from distill import limits, machine
from distill.data.dataset import Dataset
from distill.errors import TooLarge
from distill.options import Options
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.teachers.base import Teacher
from distill.teachers.exact import factor_bytes
from distill.teachers.spec import Spec

_PROCESS_BYTES = 200 * 10**6  # Python with torch, less the pages that the system can drop.


def memory_to_train(source: Dataset | Spec, options: Options) -> int:
    """In bytes. It errs low, so that work which would fit is never refused."""
    if isinstance(source, Dataset):
        return _PROCESS_BYTES + factor_bytes(source.x, limits.EXACT_ROWS, _copied(options))
    return _largest(source.teachers, options)


def memory_to_redistill(model: Distillation, observations: Observations, options: Options) -> int:
    teachers, seen = (
        enumerate(model.factorised),
        model.ledger.remembered(observations).seen(model.units),
    )
    return _largest((one.observing(seen.rows(i, 0.0)) for i, one in teachers), options)


def require_memory(needed: int) -> None:
    if needed > (limit := machine.memory()):
        raise TooLarge(
            f"the teacher needs at least {needed / 1e9:.2f} GB of memory, and this process may "
            f"use {limit / 1e9:.2f} GB. Give it more, or use fewer rows or inducing points; a "
            f"dataset of over {limits.EXACT_ROWS:,} distinct rows gets a sparse teacher, which "
            "needs little",
            code="out_of_memory",
        )


def _largest(teachers: Iterable[Teacher], options: Options) -> int:
    """Outputs are distilled one after another."""
    return _PROCESS_BYTES + max(teacher.least_memory(_copied(options)) for teacher in teachers)


def _copied(options: Options) -> bool:
    """Whether a large factor will be copied to float32, as it is to score points on a CPU."""
    # Only torch could tell for sure whether there is a GPU, so its driver is taken for one.
    cpu = options.device == "cpu" or (options.device == "auto" and not shutil.which("nvidia-smi"))
    return cpu and options.method == "fkl"
