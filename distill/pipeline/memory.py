"""The least memory that a distillation needs, known before it starts and without torch."""

import shutil
from collections.abc import Sequence

import numpy as np

from distill import limits, machine
from distill.backends.ops import Floats
from distill.data.dataset import Dataset
from distill.errors import TooLarge
from distill.gp.process import GP, Inducing
from distill.options import Options
from distill.pipeline.distillation import Distillation, Observations
from distill.teachers.spec import Spec

# From so many rows, a teacher on a CPU also keeps its matrix in float32, to score points with.
CHEAP_SIZE = 3_000

_PROCESS_BYTES = 200 * 10**6  # Python with torch, less the pages that the system can drop.
_NOTHING = np.empty((0, 0))


def memory_to_train(source: Dataset | Spec, options: Options) -> int:
    """In bytes. It errs low, so that work which would fit is never refused."""
    if isinstance(source, Dataset):
        return _PROCESS_BYTES + _exact(source.x, limits.EXACT_ROWS, options)
    return _largest(source.gps, _NOTHING, options)


def memory_to_redistill(model: Distillation, observations: Observations, options: Options) -> int:
    return _largest(model.teachers, observations.x, options)


def require_memory(needed: int) -> None:
    if needed > (limit := machine.memory()):
        raise TooLarge(
            f"the teacher needs at least {needed / 1e9:.2f} GB of memory, and this process may "
            f"use {limit / 1e9:.2f} GB. Give it more, or use fewer rows or inducing points; a "
            f"dataset of over {limits.EXACT_ROWS:,} distinct rows gets a sparse teacher, which "
            "needs little",
            code="out_of_memory",
        )


def more_distinct_than(x: Floats, limit: int) -> bool:
    """Without sorting a million rows, if the first few settle it."""
    return len(x) > limit and any(_distinct(some) > limit for some in (x[: 2 * limit], x))


def _largest(teachers: Sequence[GP], observed: Floats, options: Options) -> int:
    """Outputs are distilled one after another."""

    def matrices(gp: GP) -> int:
        if isinstance(gp.data, Inducing):
            # A covariance and a whitener; and the observations' covariance, as a difference.
            return 2 * 8 * (len(gp.data.x) ** 2 + _distinct(observed) ** 2)
        x = np.concatenate([gp.data.x, observed]) if len(observed) else gp.data.x
        return _exact(x, limits.SPEC_ROWS, options)

    return _PROCESS_BYTES + max(map(matrices, teachers))


def _exact(x: Floats, most: int, options: Options) -> int:
    """Rows with the same input are merged, and more than `most` get a small, sparse teacher."""
    n = 0 if more_distinct_than(x, most) else _distinct(x)
    # Only torch could tell for sure whether there is a GPU, so its driver is taken for one.
    cpu = options.device == "cpu" or (options.device == "auto" and not shutil.which("nvidia-smi"))
    copied = cpu and n >= CHEAP_SIZE and options.method == "fkl"
    return (8 + 4 * copied) * n**2


def _distinct(x: Floats) -> int:
    return len(np.unique(x, axis=0))
