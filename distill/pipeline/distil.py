"""Distils a task, or a revision of a model, and assembles the result with its report."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from distill.backends.ops import Floats
from distill.backends.threads import limit_threads
from distill.backends.torch_settings import training_settings
from distill.data.dataset import Dataset
from distill.domain.domain import Domain
from distill.likelihoods.outputs import Likelihoods
from distill.pipeline import teaching
from distill.pipeline.constraining import constraint_warnings
from distill.pipeline.distillation import Distillation
from distill.pipeline.listing import all_rows
from distill.pipeline.observations import Observations
from distill.pipeline.revision import Revision
from distill.pipeline.row_index import RowIndex, match_rows
from distill.pipeline.stages import GroupResult, GroupTask, distil_groups
from distill.pipeline.task import Task, rows_run
from distill.pipeline.transforms import with_chosen_logs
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
    source, run = task.source, Run(task.options, listener)
    if isinstance(source, Dataset) and not source.states_log:
        rows, ends = teaching.table_of(source), task.origin.unstated_ends
        chosen = _with_chosen_logs(rows, task.domain, ends, task.likelihoods, run)
        task = replace(task, domain=chosen[0], likelihoods=chosen[1])
    domain = task.domain.transformed
    if isinstance(source, Dataset):
        table, warnings, share = len(source), source.warnings, _FITTING
        x = task.domain.inputs.transform(source.x)
        teachers = [partial(teaching.fit_teacher, task, source, own) for own in task.groups]
    else:
        x, warnings, share = source.teachers[0].support, (), _CONDITIONING
        table, ids = match_rows([one.rows.x if one.rows else x[:0] for one in source.teachers])
        teachers = [
            partial(teaching.prepare_given, given, task.likelihoods.select([j]), ids[j], domain)
            for j, given in enumerate(source.teachers)
        ]
    tasks = [
        GroupTask(own, task.output_names[own.start : own.stop], teach)
        for own, teach in zip(task.groups, teachers, strict=True)
    ]
    results = distil_groups(tasks, domain, share, run)
    warnings = (*warnings, *constraint_warnings(task.domain, None, rows_run(source)))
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
    run = Run(revision.options, listener)
    if revision.refit and all(one.fits_likelihood and one.fit.chooses_logs for one in model.groups):
        rows, ends = all_rows(model, index.in_use(observations))[1], model.origin.unstated_ends
        chosen = _with_chosen_logs(rows, model.domain, ends, revision.likelihoods, run)
        if chosen[0] is not model.domain or chosen[1] != revision.likelihoods:
            revision = replace(revision, from_scratch=True, warm_start=False)
            revision = replace(revision, domain=chosen[0], likelihoods=chosen[1])
    domain, observations = revision.domain.transformed, revision.taught(observations)
    latent = index.in_use(observations).to_latent(revision.domain, revision.likelihoods)
    used = np.flatnonzero(~np.isnan(latent.y).all(axis=1))
    new_points = latent.x[used[used >= model.distilled]]
    tasks = []
    for group in model.groups:
        update = teaching.update_output if group.fits_likelihood else teaching.update_teacher
        teach = partial(update, revision, group, observations)
        previous = PreviousStudent(group.student, model.options, new_points)
        start = previous if revision.warm_start else None
        tasks.append(GroupTask(group.columns, group.names, teach, start))
    results = distil_groups(tasks, domain, _FITTING if revision.refit else _CONDITIONING, run)

    if revision.refit:  # A surprising row that the refitted teachers explain is surprising no more.
        misfits = index.ids(latent)[np.concatenate([result.misfits for result in results])]
        explained = np.setdiff1d(index.surprising(latent), np.append(misfits, index.withheld))
        index = replace(
            index, observations_at_fit=len(latent), explained=np.union1d(index.explained, explained)
        )
    groups = tuple(result.group for result in results)
    supports = [one.teacher.support for one in groups if one.rows is None or len(one.rows.y)]
    x = np.vstack([*supports, latent.x[used]])
    doubts = [*model.origin.doubts, *_doubts_about_bounds(x, domain)]
    if index.fit_saw_forgotten:
        doubts.append(
            "the hyperparameters were kept, though they may have been fitted to rows that are now "
            "forgotten; if those rows were mistakes, distil again with refit"
        )
    return replace(
        model,
        domain=revision.domain,
        groups=groups,
        distilled=len(latent),
        options=revision.options,
        fidelity=_report(results, revision.domain, revision.warnings, doubts, run),
        row_index=index,
    )


def _with_chosen_logs(
    rows: Observations, domain: Domain, unstated_ends: Floats, likelihoods: Likelihoods, run: Run
) -> tuple[Domain, Likelihoods]:
    with training_settings(), limit_threads(1):  # The fits are too small for more, or for a GPU.
        small = replace(run, cpu_only=True)
        return with_chosen_logs(rows, domain, unstated_ends, likelihoods, small)


def _doubts_about_bounds(x: Floats, domain: Domain) -> list[str]:
    """Return a doubt if none of the rows `x` is inside, as when the bounds are transposed."""
    if not len(x) or domain.contains(x).any():
        return []
    if replace(domain, input_constraints=()).contains(x).any():
        return [
            "no training row inside the bounds meets the `input_constraints`; check their units"
        ]
    return ["no training row lies inside the bounds, which are [low, high] for each input"]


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
