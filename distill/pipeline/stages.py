"""Takes each group of outputs through the stages: teacher, student, measurement and gate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.backends.threads import limit_threads, threads_for
from distill.backends.torch_settings import training_settings
from distill.baselines.training import compared
from distill.pipeline.fallback import CpuFallback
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
    """One student with its teacher and its report. The lists have an item for each output."""

    kept: Teacher | SharedTeacher
    student: Student[Any]
    fidelities: list[OutputFidelity]
    warnings: list[tuple[str, ...]]
    teacher_latency: Latency
    timing_points: Floats
    ids: NDArray[np.intp]
    misfits: NDArray[np.intp]


def distil_groups(
    groups: Sequence[Sequence[str]],
    teach: Callable[[int, Run], Teaching | Sharing],
    previous: Sequence[Previous | None],
    box: Box,
    share: float,
    run: Run,
) -> list[GroupResult]:
    """Distil each group of outputs in turn. The teacher gets `share` of a group's time.

    The work runs on one thread, except where a step with large matrices asks for more.
    """

    def distil_group(i: int, part: Run) -> GroupResult:
        taught = teach(i, part.part(0, share))
        teacher = taught.teacher.unit if isinstance(taught, Sharing) else taught.teacher
        with threads_for(teacher.size):
            return _learn(groups[i], taught, box, previous[i], part.part(share, 1))

    fallback, count = CpuFallback(run), len(groups)
    with training_settings(), limit_threads(1):
        return [
            fallback.call(partial(distil_group, i), run.part(i / count, (i + 1) / count))
            for i in range(count)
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
