"""Gives a table's columns their roles, by the same rules for files and for data frames.

A column that is certainly not an input is left out with a warning. Where only the user can know,
the table is refused. A mere suspicion becomes a doubt, which is a warning that also keeps the
model's verdict from being green.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from distill.data import bookkeeping
from distill.data.headings import words
from distill.data.identifiers import IS_EMPTY, identifier_finding, is_notes_name
from distill.data.spreads import LIKE_A_SPREAD, Noise, Spreads
from distill.data.table_view import Finding, TableView
from distill.errors import InvalidInput
from distill.records import brief

_COLUMNS_SHOWN = 12  # A refusal lists at most this many columns, so that it can still be read.
OR_NAME_INPUTS = "or name the `inputs`"


@dataclass
class Selection:
    """The roles of a table's columns, each column given by its position.

    Attributes:
        targets: the outputs.
        inputs: the inputs.
        noises: one noise column for each target, or none at all.
        undecided: the columns whose role only the user can know.
        unused_spreads: the spread columns that give no target's noise.
        unfinished: for each column of run states, the rows whose run ended early.
        warnings: what was left out, or taken as the noise.
        doubts: the warnings that may make the model wrong.
        notes: the warnings about inputs that cannot make the model wrong.
    """

    targets: list[int]
    inputs: list[int] = field(default_factory=list)
    noises: list[Noise] = field(default_factory=list)
    undecided: list[int] = field(default_factory=list)
    unused_spreads: list[int] = field(default_factory=list)
    unfinished: dict[int, NDArray[np.bool_]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Undecided(InvalidInput):
    """A refusal of some columns. `partial` has the roles of the others, if they are known."""

    partial: Selection | None = None


def select(
    view: TableView,
    free: Sequence[int],
    *,
    targets: Sequence[int],
    inputs: Sequence[int],
    settled: Collection[int],
    has_noise: bool,
    never_targets: Collection[int] = (),
    settling: str = "keep",
) -> Selection:
    """Give a role to each of the `free` columns, which are those that the user gave none.

    Args:
        targets: the targets that the user stated. If there are none, a default is chosen.
        inputs: the inputs that the user stated. If there are any, no other column is an input.
        settled: free columns that the user has confirmed, which are never left out or doubted.
        has_noise: whether the user stated the noise, so that no column is taken for it.
        never_targets: free columns that cannot be the default target.
        settling: the keyword by which the user can confirm an input, for the messages.
    """
    records = bookkeeping.records_by_name(view)
    findings = {i: records[i] for i in free if i in records and i not in settled}
    states = ((i, bookkeeping.unfinished_rows(view, i)) for i in free if i not in settled)
    unfinished = {i: rows for i, rows in states if rows is not None}
    findings = dict.fromkeys(unfinished, Finding("holds each run's state", "leave out")) | findings
    rest = [i for i in free if i not in findings]
    confirmed = [*inputs, *(i for i in rest if i in settled)]
    spreads = Spreads(view, [i for i in rest if i not in settled], targets, confirmed)
    rest = [i for i in rest if i not in spreads.columns]

    last = [i for i in rest if i not in never_targets]
    chosen = Selection(list(targets) or _default_targets(view, last), unfinished=unfinished)
    rest = [i for i in rest if i not in chosen.targets]
    _take_noise(view, spreads, chosen, has_noise)
    unexplained = spreads.unexplained(chosen.targets)
    if not targets:
        _check_default_target(view, chosen, inputs or rest, unexplained)
    if inputs:
        chosen.inputs = list(inputs)
        return chosen
    if not targets and len(rest) == 1 and rest[0] not in settled:
        _check_input_and_target_order(view, chosen, rest[0])
    found = _find_objections(view, rest, chosen.targets, spreads, among_records=bool(findings))
    findings |= {i: finding for i, finding in (found | unexplained).items() if i not in settled}
    _apply_findings(
        view,
        dict(sorted(findings.items())),
        rest,
        chosen,
        target_stated=bool(targets),
        settling=settling,
    )
    return chosen


def _default_targets(view: TableView, columns: Sequence[int]) -> list[int]:
    """Return Optuna's objectives, or else the last column that is not a note or a timestamp."""
    if objectives := [i for i in bookkeeping.optuna_objectives(view) if i in columns]:
        return objectives
    for i in reversed(columns):
        heading = view.heading(i)
        is_unnamed = view.headings is not None and not heading
        is_annotation = is_notes_name(heading) or bookkeeping.is_clock_name(heading)
        column = view.column(i) if is_unnamed or is_annotation else None
        known = 0 if column is None else len(column.known)
        if is_annotation and not (column and column.is_numeric and known):
            continue
        if not (is_unnamed and column and 2 * known < len(column.values)):
            return [i]
    raise InvalidInput("has no column left for a target")


def _take_noise(view: TableView, spreads: Spreads, chosen: Selection, has_noise: bool) -> None:
    """Take the spread columns as the noise, if every target has one and no noise was stated."""
    only = len(chosen.targets) == 1
    noises = [spreads.noise_of(target, only_target=only) for target in chosen.targets]
    if all(noises) and not has_noise:
        chosen.noises = [noise for noise in noises if noise]
    used = {column for noise in chosen.noises for column in (noise.column, noise.replicates)}
    chosen.unused_spreads = sorted(spreads.columns - used)
    for target, noise in zip(chosen.targets, chosen.noises, strict=False):
        chosen.warnings.append(noise_warning(view, target, noise))


def noise_warning(view: TableView, target: int, noise: Noise) -> str:
    """Return the warning that says which column was taken as the noise of `target`, and how."""
    taken = f"took column {brief(view.names[noise.column])} as the noise"
    taken += f" {'variance' if noise.is_variance else 'std'} of {brief(view.names[target])}"
    if noise.replicates is None:
        return taken
    return f"{taken}, which is the mean of {brief(view.names[noise.replicates])} replicates"


def _check_default_target(
    view: TableView, chosen: Selection, inputs: Sequence[int], unexplained: dict[int, Finding]
) -> None:
    """Raise, or add a doubt, if the default target does not look like a result."""
    target = chosen.targets[-1]
    heading = view.heading(target)
    column = view.column(target)
    last = f"column {brief(view.names[target])} is the last, and so the target by default, but"
    fix = "name the output in `target`"
    if target in unexplained:
        raise InvalidInput(f"{last} {unexplained[target].reason}; {fix}")
    if words(heading) == ["x"] and any(words(view.heading(i)) == ["y"] for i in inputs):
        raise InvalidInput(f"{last} is named like an input, beside a 'y'; {fix}")
    found = column and identifier_finding(heading if view.headings else None, column)
    if found and found.action == "leave out":
        chosen.doubts.append(f"{last} {found.reason}; {fix}")
    elif len(inputs) > 1 and bookkeeping.is_clock_name(heading):
        chosen.doubts.append(f"{last} is named like a record of the run; {fix}")


def _check_input_and_target_order(view: TableView, chosen: Selection, only_input: int) -> None:
    """Add a doubt if the only input is named like a result and the default target is not."""
    target = chosen.targets[-1]
    is_result_name = bookkeeping.is_result_name
    if is_result_name(view.heading(only_input)) and not is_result_name(view.heading(target)):
        chosen.doubts.append(
            f"column {brief(view.names[target])} is the last, and so the target by default, but "
            f"the input {brief(view.names[only_input])} is named like a result; name the output "
            "in `target`"
        )


def _find_objections(
    view: TableView, inputs: list[int], targets: list[int], spreads: Spreads, *, among_records: bool
) -> dict[int, Finding]:
    """Return the reasons why some of the candidate `inputs` may not be inputs."""
    found = bookkeeping.sibling_results(view, inputs, targets)
    for i in inputs:
        if i in found or (column := view.column(i)) is None:
            continue
        heading = view.heading(i)
        identifier = identifier_finding(heading if view.headings else None, column)
        if len(inputs) == 1:  # The only input is left out only if it is empty or holds labels.
            if identifier and identifier.action == "leave out":
                is_usable = column.is_numeric and len(column.known)
                found[i] = identifier._replace(action="doubt") if is_usable else identifier
            continue
        record = bookkeeping.record_finding(heading, column, among_records=among_records)
        if not record and i in spreads.measured.values() and i != inputs[0]:
            record = Finding("has a spread of its own, like another result", "doubt")
        if (
            finding := identifier
            if identifier and identifier.action == "leave out"
            else record or identifier
        ):
            found[i] = finding
    return found


def _apply_findings(
    view: TableView,
    findings: dict[int, Finding],
    columns: list[int],
    chosen: Selection,
    *,
    target_stated: bool,
    settling: str,
) -> None:
    """Act on the `findings`, and take what remains of the `columns` as the inputs."""
    excluded = [i for i, finding in findings.items() if finding.action not in ("doubt", "note")]
    chosen.inputs = [i for i in columns if i not in excluded]
    if any(finding.action == "refuse" for finding in findings.values()):
        excluded.sort(key=lambda i: findings[i].action != "refuse")
        causes = [f"{brief(view.names[i])} {findings[i].reason}" for i in excluded[:_COLUMNS_SHOWN]]
        others = ", ".join(brief(view.names[i]) for i in chosen.inputs[:_COLUMNS_SHOWN]) or "none"
        if len(chosen.inputs) > _COLUMNS_SHOWN:
            others += ", ..."
        chosen.undecided = [i for i in excluded if findings[i].action == "refuse"]
        advice = "Name the inputs in `inputs`"
        if all(findings[i].reason == LIKE_A_SPREAD for i in chosen.undecided):
            advice = "If it is not the noise, name the inputs in `inputs`"
        if not target_stated:
            advice += ", and the output in `target`"
        refusal = Undecided(
            f"cannot tell which columns are the inputs: {'; '.join(causes)}. {advice}; the other "
            f"columns are {others}"
        )
        refusal.partial = chosen
        raise refusal
    if_an_input = f"list it in `{settling}` if it is an input"
    settle = f"list it in `{settling}`, {OR_NAME_INPUTS}"
    for i in chosen.unused_spreads:
        left = f"left out column {brief(view.names[i])}, which describes the spread of a column"
        noise = "give it in `noise_std` if it is a standard error and every target has one"
        chosen.warnings.append(f"{left}; {noise}; {if_an_input}")
    for i, (reason, action) in findings.items():
        label = f"column {brief(view.names[i])}"
        if reason == IS_EMPTY:
            chosen.warnings.append(f"left out {label}, which {reason}; fill it in to use it")
        elif reason == LIKE_A_SPREAD:
            chosen.doubts.append(f"{label} is an input, but {reason}; {if_an_input}")
        elif action == "leave out":
            chosen.warnings.append(f"left out {label}, which {reason}; {if_an_input}")
        elif action == "leave out in doubt":
            chosen.doubts.append(f"left out {label}, which {reason}; {settle}")
        else:
            messages = chosen.doubts if action == "doubt" else chosen.notes
            messages.append(f"{label} is an input, but {reason}; {settle}")
    if not chosen.inputs:
        cause = f"has no input besides the target; its columns are {brief(list(view.names))}"
        raise InvalidInput("; ".join([cause, *chosen.warnings, *chosen.doubts]))
