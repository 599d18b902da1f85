"""The whole distillation: for each output a teacher, a student, a report and the gate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from distill import machine
from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.backends.threads import at_most_threads
from distill.baselines.training import compared
from distill.data.dataset import Dataset
from distill.options import Options
from distill.pipeline import teaching
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.pipeline.task import Task
from distill.pipeline.teaching import Teaching
from distill.posterior.box import Box
from distill.report.fidelity import Fidelity
from distill.report.figures import Latency, OutputFidelity
from distill.report.measure import latency, likely_causes, measure, misses, require_faithful
from distill.run import Progress, Run
from distill.runtime.runner import Runtime
from distill.students.base import Student
from distill.students.choice import Previous, choose_student
from distill.students.scorer import Scorer
from distill.teachers.base import Teacher

Listener = Callable[[Progress], None] | None

_FITTING, _CONDITIONING = 0.35, 0.05  # The teacher's usual share of the time.


@dataclass(frozen=True)
class _Result:
    kept: Teacher
    student: Student[Any]
    fidelity: OutputFidelity
    teacher_latency: Latency
    warnings: tuple[str, ...]
    timing_points: Floats


def distil(task: Task, listener: Listener) -> Distillation:
    source, box, run = task.source, task.box, Run(task.options, listener)
    share = _FITTING if isinstance(source, Dataset) else _CONDITIONING

    def output(i: int, name: str, run: Run) -> _Result:
        if isinstance(source, Dataset):
            taught = teaching.from_dataset(source, i, box, run.part(0, share))
        else:
            taught = teaching.as_given(source.teachers[i], box, run.part(0, share))
        return _learn(name, taught, box, None, run.part(share, 1))

    notes = list(source.warnings) if isinstance(source, Dataset) else []
    x = source.x if isinstance(source, Dataset) else source.teachers[0].support
    if box.excess(NUMPY, x).all():
        notes.append("no training row lies inside the bounds, which are [low, high] for each input")
    return _assemble(_each(source.output_names, output, run), box, 0, notes, run)


def distil_again(
    model: Distillation,
    observations: Observations,
    options: Options,
    refit: bool,
    listener: Listener,
) -> Distillation:
    run, share = Run(options, listener), _FITTING if refit else _CONDITIONING

    def output(i: int, name: str, run: Run) -> _Result:
        observed, before = observations.rows(i, np.nan), model.fidelity.outputs[i].teacher
        taught = teaching.with_observations(
            model.teachers[i], observed, before, refit, model.box, run.part(0, share)
        )
        previous = Previous(model.students[i], model.options, observations.x[model.distilled :])
        return _learn(name, taught, model.box, previous, run.part(share, 1))

    return _assemble(_each(model.output_names, output, run), model.box, len(observations), (), run)


# An optimizer's loop may well call from inside `no_grad` or `inference_mode`.
@torch.inference_mode(False)
@torch.enable_grad()
def _each(
    names: Sequence[str], output: Callable[[int, str, Run], _Result], run: Run
) -> list[_Result]:
    _ = run.device  # A missing device is refused before any work.
    p = len(names)
    with at_most_threads(machine.threads()):
        return [output(i, name, run.part(i / p, (i + 1) / p)) for i, name in enumerate(names)]


def _learn(
    name: str,
    taught: Teaching,
    box: Box,
    previous: Previous | None,
    run: Run,
) -> _Result:
    teacher, review, kept = taught
    scorer, steps = Scorer.of(teacher, box, run), 0
    if run.options.method == "fkl":
        choosing = run.part(0, 0.95)
        student, curve = choose_student(scorer, previous, choosing)
    else:
        assert teacher.rows is not None, "a task is checked for this"
        (student, steps), curve = compared(scorer, teacher.rows, run.part(0, 0.95)), ()
    measuring = run.part(0.95, 1, "measuring fidelity")
    fidelity = measure(name, student, curve, scorer, review.report, measuring)
    if steps:  # A comparison method's KL is known only at its last step.
        fidelity = fidelity.model_copy(update={"curve": ((steps, fidelity.kl),)})
    require_faithful(fidelity, likely_causes(fidelity, review, scorer, run), run.options)
    notes = (*review.warnings, *misses(fidelity, run.options))
    x = scorer.sampler.uniform(1000, run.rng("timing"))
    return _Result(
        kept,
        student,
        fidelity,
        latency(teacher.moments, x),
        tuple(f"output {name!r}: {note}" for note in notes),
        x,
    )


def _assemble(
    results: list[_Result], box: Box, distilled: int, notes: Sequence[str], run: Run
) -> Distillation:
    students, outputs = tuple(r.student for r in results), tuple(r.fidelity for r in results)
    ours = latency(Runtime([one.posterior for one in students], box).run, results[0].timing_points)
    theirs = Latency(
        one_point=sum(r.teacher_latency.one_point for r in results),
        thousand_points=sum(r.teacher_latency.thousand_points for r in results),
    )
    worst = max(outputs, key=lambda output: output.kl)
    fidelity = Fidelity(
        kl_data=max(output.kl_data for output in outputs),
        kl_domain=max(output.kl_domain for output in outputs),
        target_kl=run.options.target_kl,
        target_met=worst.target_met,
        features=worst.features,
        size=worst.size,
        outputs=outputs,
        student_latency_us=ours,
        teacher_latency_us=theirs,
        speedup=theirs.one_point / ours.one_point,
        seconds=run.seconds,
        warnings=(*notes, *(note for result in results for note in result.warnings)),
    )
    run.part(1, 1, "done")
    names, teachers = tuple(output.name for output in outputs), tuple(r.kept for r in results)
    return Distillation(box, names, teachers, students, distilled, run.options, fidelity)
