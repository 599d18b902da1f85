"""The one set of rules that gives a table's columns their roles, for files and data frames alike.

A column that is surely no input is left out with a warning. Where only the user can know, the table
is refused. What is merely possible becomes a doubt, which keeps the verdict from green.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from distill.data import bookkeeping
from distill.data.headings import words
from distill.data.identifiers import identifier_finding, is_notes_name
from distill.data.sheet import Finding, Sheet
from distill.data.spreads import Noise, Spreads
from distill.errors import InvalidInput
from distill.records import brief

_SHOWN = 12  # Columns in a refusal, so that it can still be read.
_SETTLE = "list it in `keep`, or name the `inputs`"


@dataclass
class Selection:
    """The roles of a sheet's columns, by position.

    Attributes:
        noises: one for each target, or none.
        unused_spreads: the spread columns that give no target's noise.
        unfinished: for each column of states, the rows whose run ended early.
        notes: warnings about inputs that cannot make the model wrong.
    """

    targets: list[int]
    inputs: list[int] = field(default_factory=list)
    noises: list[Noise] = field(default_factory=list)
    unused_spreads: list[int] = field(default_factory=list)
    unfinished: dict[int, NDArray[np.bool_]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def select(
    sheet: Sheet,
    free: Sequence[int],
    *,
    targets: Sequence[int],
    inputs: Sequence[int],
    settled: Collection[int],
    has_noise: bool,
    never_targets: Collection[int] = (),
) -> Selection:
    """Give a role to each of the `free` columns, beside the `targets` and `inputs` that are stated.

    Args:
        settled: free columns that the user has vouched for, which are never left out or doubted.
        has_noise: whether the noise is stated, so that no column is taken for it.
    """
    records = bookkeeping.records_by_name(sheet)
    findings = {i: records[i] for i in free if i in records and i not in settled}
    states = ((i, bookkeeping.unfinished_rows(sheet, i)) for i in free if i not in settled)
    unfinished = {i: rows for i, rows in states if rows is not None}
    findings = dict.fromkeys(unfinished, Finding("holds each run's state", "leave out")) | findings
    rest = [i for i in free if i not in findings]
    vouched = [*inputs, *(i for i in rest if i in settled)]
    spreads = Spreads(sheet, [i for i in rest if i not in settled], targets, vouched)
    rest = [i for i in rest if i not in spreads.columns]

    last = [i for i in rest if i not in never_targets]
    chosen = Selection(list(targets) or _default_targets(sheet, last), unfinished=unfinished)
    rest = [i for i in rest if i not in chosen.targets]
    _take_noise(sheet, spreads, chosen, has_noise)
    unexplained = spreads.unexplained(chosen.targets)
    if not targets:
        _check_default_target(sheet, chosen, inputs or rest, unexplained)
    if inputs:
        chosen.inputs = list(inputs)
        return chosen
    if not targets and len(rest) == 1 and rest[0] not in settled:
        _check_input_and_target_order(sheet, chosen, rest[0])
    found = _findings(sheet, rest, chosen.targets, spreads, among_records=bool(findings))
    findings |= {i: one for i, one in (found | unexplained).items() if i not in settled}
    _apply(sheet, dict(sorted(findings.items())), rest, chosen, target_stated=bool(targets))
    return chosen


def _default_targets(sheet: Sheet, columns: Sequence[int]) -> list[int]:
    """The last column, but for notes and timestamps in the table's margin."""
    if objectives := [i for i in bookkeeping.optuna_objectives(sheet) if i in columns]:
        return objectives
    for i in reversed(columns):
        heading = sheet.heading(i)
        stray = sheet.headings is not None and not heading
        marginal = is_notes_name(heading) or bookkeeping.is_clock_name(heading)
        column = sheet.column(i) if stray or marginal else None
        known = 0 if column is None else len(column.known)
        if marginal and not (column and column.is_numeric and known):
            continue
        if not (stray and column and 2 * known < len(column.values)):
            return [i]
    raise InvalidInput("has no column left for a target")


def _take_noise(sheet: Sheet, spreads: Spreads, chosen: Selection, has_noise: bool) -> None:
    only = len(chosen.targets) == 1
    noises = [spreads.noise_of(target, only_target=only) for target in chosen.targets]
    if all(noises) and not has_noise:
        chosen.noises = [noise for noise in noises if noise]
    used = {column for noise in chosen.noises for column in (noise.column, noise.replicates)}
    chosen.unused_spreads = sorted(spreads.columns - used)
    for target, noise in zip(chosen.targets, chosen.noises, strict=False):
        chosen.warnings.append(noise_warning(sheet, target, noise))


def noise_warning(sheet: Sheet, target: int, noise: Noise) -> str:
    """Say which column was taken as the noise of `target`, and how."""
    taken = f"took column {brief(sheet.names[noise.column])} as the noise"
    taken += f" {'variance' if noise.is_variance else 'std'} of {brief(sheet.names[target])}"
    if noise.replicates is None:
        return taken
    return f"{taken}, which is the mean of {brief(sheet.names[noise.replicates])} replicates"


def _check_default_target(
    sheet: Sheet, chosen: Selection, inputs: Sequence[int], unexplained: dict[int, Finding]
) -> None:
    """Refuse or doubt a last column that does not look like the result."""
    target = chosen.targets[-1]
    heading, column = sheet.heading(target), sheet.column(target)
    last = f"column {brief(sheet.names[target])} is the last, and so the target by default, but"
    fix = "name the output in `target`"
    if target in unexplained:
        raise InvalidInput(f"{last} {unexplained[target].reason}; {fix}")
    if words(heading) == ["x"] and any(words(sheet.heading(i)) == ["y"] for i in inputs):
        raise InvalidInput(f"{last} is named like an input, beside a 'y'; {fix}")
    found = column and identifier_finding(heading if sheet.headings else None, column)
    if found and found.action == "leave out":
        chosen.doubts.append(f"{last} {found.reason}; {fix}")
    elif len(inputs) > 1 and bookkeeping.is_clock_name(heading):
        chosen.doubts.append(f"{last} is named like a record of the run; {fix}")


def _check_input_and_target_order(sheet: Sheet, chosen: Selection, only_input: int) -> None:
    """Add a doubt if the only input is named like a result and the default target is not."""
    target = chosen.targets[-1]
    is_result_name = bookkeeping.is_result_name
    if is_result_name(sheet.heading(only_input)) and not is_result_name(sheet.heading(target)):
        chosen.doubts.append(
            f"column {brief(sheet.names[target])} is the last, and so the target by default, but "
            f"the input {brief(sheet.names[only_input])} is named like a result; name the output "
            "in `target`"
        )


def _findings(
    sheet: Sheet, inputs: list[int], targets: list[int], spreads: Spreads, *, among_records: bool
) -> dict[int, Finding]:
    """What speaks against each of the would-be `inputs`."""
    found = bookkeeping.sibling_results(sheet, inputs, targets)
    for i in inputs:
        if i in found or (column := sheet.column(i)) is None:
            continue
        heading = sheet.heading(i)
        own = identifier_finding(heading if sheet.headings else None, column)
        if len(inputs) == 1:  # A lone column is the input, unless it is empty or plainly labels.
            if own and own.action == "leave out":
                is_usable = column.is_numeric and len(column.known)
                found[i] = own._replace(action="doubt") if is_usable else own
            continue
        record = bookkeeping.record_finding(heading, column, among_records=among_records)
        if not record and i in spreads.measured.values() and i != inputs[0]:
            record = Finding("has a spread of its own, like another result", "doubt")
        if finding := own if own and own.action == "leave out" else record or own:
            found[i] = finding
    return found


def _apply(
    sheet: Sheet,
    findings: dict[int, Finding],
    columns: list[int],
    chosen: Selection,
    *,
    target_stated: bool,
) -> None:
    """Act on the `findings`, and take what remains of the `columns` as the inputs."""
    excluded = [i for i, one in findings.items() if one.action not in ("doubt", "note")]
    chosen.inputs = [i for i in columns if i not in excluded]
    if any(one.action == "refuse" for one in findings.values()):
        excluded.sort(key=lambda i: findings[i].action != "refuse")
        causes = [f"{brief(sheet.names[i])} {findings[i].reason}" for i in excluded[:_SHOWN]]
        others = ", ".join(brief(sheet.names[i]) for i in chosen.inputs[:_SHOWN]) or "none"
        raise InvalidInput(
            f"cannot tell which columns are the inputs: {'; '.join(causes)}. Name the inputs in "
            f"`inputs`{'' if target_stated else ', and the output in `target`'}; the other "
            f"columns are {others}{', ...' * (len(chosen.inputs) > _SHOWN)}"
        )
    for i in chosen.unused_spreads:
        left = f"left out column {brief(sheet.names[i])}, which describes the spread of a column"
        chosen.warnings.append(f"{left}; list it in `keep` if it is an input")
    for i, (reason, action) in findings.items():
        label = f"column {brief(sheet.names[i])}"
        if action == "leave out":
            chosen.warnings.append(
                f"left out {label}, which {reason}; list it in `keep` if it is an input"
            )
        elif action == "leave out in doubt":
            chosen.doubts.append(f"left out {label}, which {reason}; {_SETTLE}")
        else:
            messages = chosen.doubts if action == "doubt" else chosen.notes
            messages.append(f"{label} is an input, but {reason}; {_SETTLE}")
    if not chosen.inputs:
        cause = f"has no input besides the target; its columns are {brief(list(sheet.names))}"
        raise InvalidInput("; ".join([cause, *chosen.warnings, *chosen.doubts]))
