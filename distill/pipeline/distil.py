"""Distils a task, or a revision of a model, and assembles the result with its report."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.data.dataset import Dataset
from distill.options import Options
from distill.pipeline import sharing, teaching
from distill.pipeline.distillation import Distillation
from distill.pipeline.ledger import Ledger
from distill.pipeline.observations import Observations
from distill.pipeline.origin import Origin
from distill.pipeline.revision import Revision
from distill.pipeline.sharing import Sharing
from distill.pipeline.stages import GroupResult, distil_groups
from distill.pipeline.task import Task
from distill.pipeline.teaching import Teaching
from distill.posterior.box import Box
from distill.posterior.units import Units
from distill.report.fidelity import Fidelity
from distill.report.figures import Latency, OutputFidelity, Worst
from distill.report.measure import latency
from distill.report.notes import gathered
from distill.run import Progress, Run
from distill.runtime.runner import Runtime
from distill.students.choice import Previous
from distill.teachers.shared import SharedTeacher

Listener = Callable[[Progress], None] | None

_FITTING, _CONDITIONING = 0.35, 0.05  # The teacher's usual share of the time.


def distil(task: Task, listener: Listener) -> Distillation:
    source, box, run = task.source, task.box, Run(task.options, listener)
    share = _FITTING if isinstance(source, Dataset) else _CONDITIONING

    def teach(i: int, run: Run) -> Teaching | Sharing:
        if not isinstance(source, Dataset):
            return teaching.as_given(source.teachers[i], box, run)
        if len(groups[i]) > 1:
            return sharing.from_dataset(source, box, run)
        return teaching.from_dataset(source, i, task.units, run)

    notes = source.warnings if isinstance(source, Dataset) else ()
    x = source.x if isinstance(source, Dataset) else source.teachers[0].support
    groups = _groups(source.output_names, run.options)
    results = distil_groups(groups, teach, [None] * len(groups), box, share, run)
    if isinstance(source, Dataset):
        ledger = Ledger(len(source), tuple(result.ids.astype(np.int64) for result in results))
    else:
        ledger = Ledger.matching(source.teachers)
    doubts = [*task.origin.doubts, *_beside_the_bounds(x, box)]
    return _assemble(results, task.units, 0, ledger, task.origin, notes, doubts, run)


def distil_again(
    revision: Revision, observations: Observations, listener: Listener
) -> Distillation:
    model, options, ledger = revision.model, revision.options, revision.model.ledger
    run, share = Run(options, listener), _FITTING if revision.refit else _CONDITIONING
    seen = ledger.remembered(observations).seen(model.units)

    def teach(i: int, run: Run) -> Teaching | Sharing:
        if model.shared:
            return sharing.with_observations(revision, seen, run)
        return teaching.with_observations(revision, seen, i, run)

    used = np.flatnonzero(~np.isnan(seen.y).all(axis=1))
    news = seen.x[used[used >= model.distilled]]
    groups = _groups(model.output_names, options)
    previous = [
        Previous(student, model.options, news) if revision.warm_start else None
        for student in model.students
    ]
    results = distil_groups(groups, teach, previous, model.box, share, run)
    if revision.refit:
        misfits = ledger.of(seen)[np.concatenate([result.misfits for result in results])]
        explained = np.setdiff1d(ledger.surprising(seen), np.append(misfits, ledger.withheld))
        ledger = replace(
            ledger, fitted=len(seen), explained=np.union1d(ledger.explained, explained)
        )
    supports = [one.support for one in model.factorised if one.rows is None or len(one.rows.y)]
    x = np.vstack([*supports, seen.x[used]])
    doubts = [*model.origin.doubts, *_beside_the_bounds(x, model.box)]
    if ledger.fit_saw_forgotten:
        doubts.append(
            "the hyperparameters were kept, though they may have been fitted to rows that are now "
            "forgotten; if those rows were mistakes, distil again with refit"
        )
    return _assemble(results, model.units, len(seen), ledger, model.origin, (), doubts, run)


def _beside_the_bounds(x: Floats, box: Box) -> list[str]:
    """Return a doubt if none of the rows `x` is inside, as when the bounds are transposed."""
    if len(x) and box.excess(NUMPY, x).all():
        return ["no training row lies inside the bounds, which are [low, high] for each input"]
    return []


def _groups(names: tuple[str, ...], options: Options) -> list[tuple[str, ...]]:
    """The outputs of each student."""
    return [names] if options.shared_kernel else [(name,) for name in names]


def _assemble(
    results: list[GroupResult],
    units: Units,
    distilled: int,
    ledger: Ledger,
    origin: Origin,
    notes: Sequence[str],
    doubts: Sequence[str],
    run: Run,
) -> Distillation:
    students = tuple(result.student for result in results)
    measured, box = (output for result in results for output in result.fidelities), units.box
    outputs = tuple(map(partial(_in_users_units, units), measured, units.logs))
    names = tuple(output.name for output in outputs)
    ours = latency(Runtime([one.posterior for one in students], box).run, results[0].timing_points)
    theirs = Latency(
        one_point=sum(r.teacher_latency.one_point for r in results),
        thousand_points=sum(r.teacher_latency.thousand_points for r in results),
    )
    worst = max(outputs, key=lambda output: output.kl)
    warnings = zip(names, (own for result in results for own in result.warnings), strict=True)
    of_outputs = ((name, note) for name, own in warnings for note in own)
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
        warnings=(*dict.fromkeys([*notes, *doubts]), *gathered(of_outputs)),
        doubts=tuple(doubts),
    )
    run.part(1, 1, "done")
    shared = kept if isinstance(kept := results[0].kept, SharedTeacher) else None
    teachers: Any = shared.outputs if shared else tuple(result.kept for result in results)
    return Distillation(
        units, names, teachers, students, distilled, run.options, fidelity, ledger, origin, shared
    )


def _in_users_units(units: Units, output: OutputFidelity, log: bool) -> OutputFidelity:
    worst = output.worst
    if worst and units.inputs.logs:
        x = units.shown(units.box.inputs.encode([worst.x]))
        worst = Worst(x=tuple(units.inputs.decode(x)[0]), kl=worst.kl)
    return output.model_copy(update={"worst": worst, "log": log})
