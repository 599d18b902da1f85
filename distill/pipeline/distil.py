"""Distils a task, or a revision of a model, and assembles the result with its report."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from distill.backends.ops import Floats
from distill.data.dataset import Dataset
from distill.domain.domain import Domain
from distill.pipeline import teaching
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.pipeline.revision import Revision
from distill.pipeline.row_index import RowIndex, match_rows
from distill.pipeline.stages import GroupResult, GroupTask, distil_groups
from distill.pipeline.task import Task
from distill.report.fidelity import Fidelity
from distill.report.figures import Latency, OutputFidelity, Worst, break_even
from distill.report.measure import latency
from distill.report.notes import gathered
from distill.run import Progress, Run
from distill.runtime.runner import Runtime
from distill.students.selection import PreviousStudent

Listener = Callable[[Progress], None] | None

# The teacher usually takes the first share of the time if it is fitted, and otherwise the second.
_FITTING, _CONDITIONING = 0.35, 0.05


def distil(task: Task, listener: Listener) -> Distillation:
    """Fit or prepare the teachers of `task`, and train a student for each."""
    source, domain = task.source, task.domain.transformed
    run = Run(task.options, listener)
    if isinstance(source, Dataset):
        table, x, warnings, share = len(source), source.x, source.warnings, _FITTING
        teachers = [partial(teaching.fit_teacher, task, source, own) for own in task.groups]
    else:
        x, warnings, share = source.teachers[0].support, (), _CONDITIONING
        table, ids = match_rows([one.rows.x if one.rows else x[:0] for one in source.teachers])
        pairs = zip(source.teachers, ids, strict=True)
        teachers = [partial(teaching.prepare_given, given, own, domain) for given, own in pairs]
    tasks = [
        GroupTask(own, task.output_names[own.start : own.stop], task.likelihoods.select(own), teach)
        for own, teach in zip(task.groups, teachers, strict=True)
    ]
    results = distil_groups(tasks, domain, share, run)
    doubts = [*task.origin.doubts, *_doubts_about_bounds(x, domain)]
    return Distillation(
        domain=task.domain,
        groups=tuple(result.group for result in results),
        distilled=0,
        options=task.options,
        fidelity=_report(results, task.domain, warnings, doubts, run),
        row_index=RowIndex(table),
        origin=task.origin,
    )


def distil_again(
    revision: Revision, observations: Observations, listener: Listener
) -> Distillation:
    """Give every observation to the teachers, and train their students again."""
    model, index = revision.model, revision.model.row_index
    domain = model.domain.transformed
    run = Run(revision.options, listener)
    latent = model.to_latent(index.in_use(observations))
    used = np.flatnonzero(~np.isnan(latent.y).all(axis=1))
    new_points = latent.x[used[used >= model.distilled]]
    tasks = []
    for group in model.groups:
        teach = partial(teaching.update_teacher, revision, group, latent)
        previous = PreviousStudent(group.student, model.options, new_points)
        start = previous if revision.warm_start else None
        tasks.append(GroupTask(group.columns, group.names, group.likelihoods, teach, start))
    results = distil_groups(tasks, domain, _FITTING if revision.refit else _CONDITIONING, run)

    if revision.refit:  # A surprising row that the refitted teachers explain is surprising no more.
        misfits = index.ids(latent)[np.concatenate([result.misfits for result in results])]
        explained = np.setdiff1d(index.surprising(latent), np.append(misfits, index.withheld))
        index = replace(
            index, observations_at_fit=len(latent), explained=np.union1d(index.explained, explained)
        )
    supports = [one.teacher.support for one in model.groups if one.rows is None or len(one.rows.y)]
    x = np.vstack([*supports, latent.x[used]])
    doubts = [*model.origin.doubts, *_doubts_about_bounds(x, domain)]
    if index.fit_saw_forgotten:
        doubts.append(
            "the hyperparameters were kept, though they may have been fitted to rows that are now "
            "forgotten; if those rows were mistakes, distil again with refit"
        )
    return replace(
        model,
        groups=tuple(result.group for result in results),
        distilled=len(latent),
        options=revision.options,
        fidelity=_report(results, model.domain, (), doubts, run),
        row_index=index,
    )


def _doubts_about_bounds(x: Floats, domain: Domain) -> list[str]:
    """Return a doubt if none of the rows `x` is inside, as when the bounds are transposed."""
    if len(x) and not domain.contains(x).any():
        return ["no training row lies inside the bounds, which are [low, high] for each input"]
    return []


def _report(
    results: Sequence[GroupResult],
    domain: Domain,
    data_warnings: Sequence[str],
    doubts: Sequence[str],
    run: Run,
) -> Fidelity:
    """Join the groups' figures into the model's report, and announce that the job is done."""
    outputs = tuple(
        _for_the_user(output, domain, is_log)
        for result in results
        for output, is_log in zip(
            result.fidelities, result.group.likelihoods.log_flags, strict=True
        )
    )
    output_warnings = (
        (name, warning)
        for result in results
        for name, warnings in zip(result.group.names, result.warnings, strict=True)
        for warning in warnings
    )
    posteriors = [result.group.student.posterior for result in results]
    ours = latency(Runtime.latent(posteriors, domain.transformed).run, results[0].timing_points)
    theirs = Latency(
        one_point=sum(result.teacher_latency.one_point for result in results),
        thousand_points=sum(result.teacher_latency.thousand_points for result in results),
    )
    worst = max(outputs, key=lambda output: output.kl)
    seconds = run.seconds
    run.part(1, 1, "done")
    return Fidelity(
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
        seconds=seconds,
        break_even=break_even(ours, theirs, seconds),
        warnings=(*dict.fromkeys([*data_warnings, *doubts]), *gathered(output_warnings)),
        doubts=tuple(doubts),
    )


def _for_the_user(output: OutputFidelity, domain: Domain, is_log: bool) -> OutputFidelity:
    """Put the worst point into the user's units, and say which scale the figures are on."""
    worst = output.worst
    if worst and domain.inputs.logs:
        x = domain.untransform(domain.transformed.inputs.encode([worst.x]))
        worst = Worst(x=tuple(domain.inputs.decode(x)[0]), kl=worst.kl)
    return output.model_copy(update={"worst": worst, "log": is_log})
