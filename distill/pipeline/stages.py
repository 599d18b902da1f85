"""Takes each group of outputs through the stages: teacher, student, measurement and gate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from distill import machine
from distill.backends.ops import Floats
from distill.backends.threads import at_most_threads
from distill.baselines.training import compared
from distill.pipeline.sharing import Sharing
from distill.pipeline.teaching import Teaching
from distill.posterior.box import Box
from distill.report.figures import Latency, OutputFidelity
from distill.report.measure import latency, likely_causes, measure, misses, require_faithful
from distill.run import Run
from distill.students.base import Student
from distill.students.choice import Previous, choose_student
from distill.students.scorer import Scorer
from distill.teachers.base import Teacher
from distill.teachers.shared import SharedTeacher


@dataclass(frozen=True)
class GroupResult:
    """Of one student. The lists have an item for each of its outputs."""

    kept: Teacher | SharedTeacher
    student: Student[Any]
    fidelities: list[OutputFidelity]
    warnings: list[tuple[str, ...]]
    teacher_latency: Latency
    timing_points: Floats
    ids: NDArray[np.intp]
    misfits: NDArray[np.intp]


# An optimizer's loop may well call from inside `no_grad` or `inference_mode`.
@torch.inference_mode(False)
@torch.enable_grad()
def distil_groups(
    groups: Sequence[Sequence[str]],
    teach: Callable[[int, Run], Teaching | Sharing],
    previous: Sequence[Previous | None],
    box: Box,
    share: float,
    run: Run,
) -> list[GroupResult]:
    """`share` is the teacher's, of each group's time."""
    _ = run.device  # A missing device is refused before any work.
    parts = (run.part(i / len(groups), (i + 1) / len(groups)) for i in range(len(groups)))
    with at_most_threads(machine.threads()):
        return [
            _learn(groups[i], teach(i, part.part(0, share)), box, previous[i], part.part(share, 1))
            for i, part in enumerate(parts)
        ]


def _learn(
    names: Sequence[str], taught: Teaching | Sharing, box: Box, previous: Previous | None, run: Run
) -> GroupResult:
    teacher: Teacher
    if isinstance(taught, Sharing):
        shared, teacher, reviews = taught.teacher, taught.teacher.unit, taught.reviews
    else:
        shared, teacher, reviews = None, taught.teacher, [taught.review]
    scorer, steps = Scorer.of(teacher, box, run), 0
    if run.options.method == "fkl":
        student, curve = choose_student(scorer, previous, run.part(0, 0.95), shared)
    else:
        assert teacher.rows is not None, "a task is checked for this"
        (student, steps), curve = compared(scorer, teacher.rows, run.part(0, 0.95)), ()
    measuring = run.part(0.95, 1, "measuring fidelity")
    outputs = measure(names, student, curve, scorer, reviews, measuring, shared)
    if steps:  # A comparison method's KL is known only at its last step.
        outputs = [one.model_copy(update={"curve": ((steps, one.kl),)}) for one in outputs]
    notes = []
    for output, review in zip(outputs, reviews, strict=True):
        require_faithful(output, likely_causes(output, review, scorer, run), run.options)
        notes.append((*review.warnings, *misses(output, run.options)))
    x = scorer.sampler.uniform(1000, run.rng("timing"))
    speed = latency(taught.teacher.moments, x)
    return GroupResult(taught.kept, student, outputs, notes, speed, x, taught.ids, taught.misfits)
