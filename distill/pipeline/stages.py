"""Takes each output group through the stages: teacher, student, measurement and fidelity gate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.backends.threads import limit_threads, threads_for
from distill.backends.torch_settings import training_settings
from distill.baselines.training import train_baseline
from distill.domain.domain import Domain
from distill.pipeline.cpu_fallback import CpuFallback
from distill.pipeline.output_group import OutputGroup
from distill.pipeline.teaching import GroupTeacher
from distill.report.figures import Latency, OutputFidelity
from distill.report.measure import (
    latency,
    likely_causes,
    measure,
    require_faithful,
    target_warnings,
)
from distill.run import Run
from distill.students.base import Student
from distill.students.oracle import TeacherOracle
from distill.students.selection import PreviousStudent, select_student
from distill.teachers.base import PreparedTeacher

_TRAINING_SHARE = 0.95  # Training takes this share of a student's time, and measuring the rest.
_TIMING_POINTS = 1_000


@dataclass(frozen=True)
class GroupTask:
    """An output group that is to be distilled. `teach` fits or updates its teacher."""

    columns: range
    names: tuple[str, ...]
    teach: Callable[[Run], GroupTeacher]
    previous: PreviousStudent | None = None


@dataclass(frozen=True)
class GroupResult:
    """A distilled output group, with its part of the report. The lists run over its outputs."""

    group: OutputGroup
    fidelities: list[OutputFidelity]
    warnings: list[tuple[str, ...]]
    teacher_latency: Latency
    timing_points: Floats
    misfits: NDArray[np.intp]


def distil_groups(
    tasks: Sequence[GroupTask], domain: Domain, teacher_share: float, run: Run
) -> list[GroupResult]:
    """Distil each group in turn, in the transformed `domain`.

    The teacher gets `teacher_share` of a group's time. The work runs on one thread, except where a
    step with large matrices asks for more.
    """

    def distil_group(task: GroupTask, part: Run) -> GroupResult:
        taught = task.teach(part.part(0, teacher_share))
        with threads_for(taught.prepared.teacher.size):
            return _distil(task, taught, domain, part.part(teacher_share, 1))

    fallback, count = CpuFallback(run), len(tasks)
    with training_settings(), limit_threads(1):
        return [
            fallback.call(partial(distil_group, task), run.part(i / count, (i + 1) / count))
            for i, task in enumerate(tasks)
        ]


def _distil(task: GroupTask, taught: GroupTeacher, domain: Domain, run: Run) -> GroupResult:
    prepared = taught.prepared
    oracle = TeacherOracle.of(prepared.teacher, prepared.training_inputs, domain, run)
    student, outputs = _train_and_measure(task, prepared, oracle, run)
    warnings = []
    for output, diagnostics in zip(outputs, prepared.diagnostics, strict=True):
        require_faithful(output, likely_causes(output, diagnostics, oracle, run), run.options)
        warnings.append((*diagnostics.warnings, *target_warnings(output, run.options)))

    noise = [teacher.noise_variance for teacher in prepared.stored.outputs]
    if student.noise_variance is not None:
        noise = [student.noise_variance]
    group = OutputGroup(
        columns=task.columns,
        names=task.names,
        likelihoods=taught.likelihoods.with_noise(noise),
        teacher=prepared.stored,
        student=student,
        fit=taught.fit,
        row_ids=taught.row_ids,
    )
    x = domain.uniform(_TIMING_POINTS, run.rng("timing"))
    return GroupResult(
        group=group,
        fidelities=outputs,
        warnings=warnings,
        teacher_latency=latency((prepared.shared or prepared.teacher).moments, x),
        timing_points=x,
        misfits=taught.misfits,
    )


def _train_and_measure(
    task: GroupTask, prepared: PreparedTeacher, oracle: TeacherOracle, run: Run
) -> tuple[Student[Any], list[OutputFidelity]]:
    training, steps = run.part(0, _TRAINING_SHARE), 0
    if run.options.method == "fkl":
        student, curve = select_student(oracle, task.previous, prepared.shared, training)
    else:
        assert prepared.teacher.rows is not None, "a task is checked for this"
        student, steps = train_baseline(oracle, prepared.teacher.rows, training)
        curve = ()
    measuring = run.part(_TRAINING_SHARE, 1, "measuring fidelity")
    outputs = measure(task.names, student, curve, oracle, prepared, measuring)
    if steps:  # A comparison method's KL is known only at its last step.
        outputs = [one.model_copy(update={"curve": ((steps, one.kl),)}) for one in outputs]
    return student, outputs
