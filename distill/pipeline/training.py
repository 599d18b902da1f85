"""Runs a distillation in this process. Torch is imported only once the work is known to fit."""

from collections.abc import Callable

from distill.pipeline.memory import memory_to_redistill, memory_to_train, require_memory
from distill.pipeline.observations import Observations
from distill.pipeline.revision import Revision
from distill.pipeline.state import ModelState
from distill.pipeline.task import Task
from distill.run import Progress


def train(task: Task, progress: Callable[[Progress], None] | None) -> ModelState:
    needed = memory_to_train(task.source, task.options)
    require_memory(needed)
    from distill.pipeline.distil import distil

    require_memory(needed)  # Under a `ulimit`, what torch has reserved now counts too.
    empty = Observations.empty(len(task.domain.inputs), len(task.output_names))
    return ModelState(distil(task, progress), empty)


def train_again(
    revision: Revision, observations: Observations, progress: Callable[[Progress], None] | None
) -> ModelState:
    needed = memory_to_redistill(revision.model, revision.taught(observations), revision.options)
    require_memory(needed)
    from distill.pipeline.distil import distil_again

    require_memory(needed)
    return ModelState(distil_again(revision, observations, progress), observations)
