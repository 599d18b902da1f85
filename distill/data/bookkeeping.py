"""Recognises the columns that optimisers, simulators and instruments write beside the inputs."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from distill.data.headings import mentions, phrase, split_unit, tokens, words
from distill.data.table_view import Column, Finding, TableView

_RECORD = "is a record of the run"
_LIKE_A_RECORD = "is named like a record of the run"
_LIKE_A_RESULT = "is named like another result"

# Each pattern must match the whole of `phrase(heading)`: the heading's words, in lower case.
_RECORDS = re.compile(
    r"datetime (start|complete)|(user|system) attrs .*|eval id|trial (index|id)|(std|run) ?order"
    r"|pt type|center pt|host ?name|node ip|logdir|(job|worker) id|pid"
)
_OPTUNA_RECORDS = {"number", "state", "duration"}
# Ax lists its metrics and its parameters alike, so only the user can tell them apart.
_AX_RECORDS = re.compile(r"arm name|trial status|generation (node|method|strategy)")
_CLOCKS = re.compile(
    r"(.* )?(elapsed|wall ?(time|clock)|time ?stamp)( .*)?"
    r"|(start|end|finish|submit)(ed)? (time|at)|started|finished|(created|updated|completed) at"
)
_RUN_TIMES = re.compile(
    r"(.* )?((run|cpu|exec|execution|compute|eval|fit|score|solve|solver|train|training) ?time"
    r"|time (taken|total|this iter))( m?s| secs?| seconds| min)?"
)
_RESULTS = re.compile(
    r"(response|result|objective|outcome|output|obj)( fn| value)?|mean|avg|average|measured"
    r"|((train|training|val|valid|validation|test|final|best) )?(loss|accuracy|score)"
    r"|(split|rank|mean) (test|train) .*|nln (in)?eq con|.* (predicted|fitted)|predicted .*"
)
_REPLICATE_NUMBERS = re.compile(r"(rep|replicate|repeat|repetition)( no| number)?|fold")
_SEEDS = re.compile(r"((random|rng) )?seed|random state")
_NUMBERED_RESULTS = {"y", "f", "out", "value", "values", "target", "metric", "qoi"}
_NUMBERED_RESULTS |= {"response", "result", "objective", "output", "obj"}
_FINISHED = {
    "complete",
    "completed",
    "finished",
    "done",
    "success",
    "succeeded",
    "ok",
    "terminated",
}
_NOT_STARTED = {"waiting", "pending", "planned", "queued", "candidate", "staged", "todo"}
TRIAL_COLUMN = "distill_trial"  # This column of a sheet holds the ids of the service's trials.
_UNFINISHED = {"pruned", "fail", "failed", "abandoned", "early stopped", "running", "crashed"}
_UNFINISHED |= {"error", "timeout", "cancelled", "canceled", "killed", "aborted", "diverged"}


def records_by_name(view: TableView) -> dict[int, Finding]:
    """Find the columns whose headings alone show that they are neither inputs nor results."""
    headings = view.headings or ()
    phrases = [phrase(heading) for heading in headings]
    is_optuna = bool(optuna_objectives(view))
    is_dakota = "eval id" in phrases
    found = dict.fromkeys(predictions(headings), Finding("holds a prediction", "leave out"))
    for i, name in enumerate(phrases):
        in_context = (is_optuna and name in _OPTUNA_RECORDS) or (is_dakota and name == "interface")
        if in_context or headings[i] == TRIAL_COLUMN or _RECORDS.fullmatch(name):
            found[i] = Finding(_RECORD, "leave out")
        elif _AX_RECORDS.fullmatch(name):
            found[i] = Finding(f"{_RECORD}, among metrics and parameters", "refuse")
    return found


def optuna_objectives(view: TableView) -> list[int]:
    """Return the positions of the objectives in Optuna's table of trials, or [] in another table.

    Optuna writes them before the parameters, so the last column is not the target there.
    """
    headings = view.headings or ()
    if not any(heading.startswith("params_") for heading in headings):
        return []
    return [i for i, text in enumerate(headings) if text == "value" or text.startswith("values_")]


def predictions(headings: Sequence[str]) -> list[int]:
    """Return the positions of the columns that `suggest` or `predict` wrote.

    Users often add their results to such a file, and send it back whole.
    """
    present = set(headings)
    written = present & {"in_domain"}
    if written:
        written |= {"mean", "variance", "noise_variance"}
    for output in (text.removesuffix("_mean") for text in headings if text.endswith("_mean")):
        if f"{output}_variance" in present and present & {output, "feasibility", "in_domain"}:
            written |= {f"{output}_{part}" for part in ("mean", "variance", "noise_variance")}
            written.add("feasibility")
    return [i for i, heading in enumerate(headings) if heading in written]


def is_result_name(heading: str) -> bool:
    """Return whether a heading, such as "loss" or "response", names a result."""
    return bool(_RESULTS.fullmatch(phrase(heading)))


def is_clock_name(heading: str) -> bool:
    """Return whether a heading, such as "elapsed" or "started", names a clock reading."""
    return bool(_CLOCKS.fullmatch(phrase(heading)))


def unfinished_rows(view: TableView, position: int) -> NDArray[np.bool_] | None:
    """Mark the rows whose run ended early, or return None if the column holds no run states.

    A pruned or failed run often leaves a number in the result's column that is not its result.
    """
    if not mentions(view.heading(position), {"state", "status"}):
        return None
    if (column := view.column(position)) is None or not column.levels:
        return None
    states = [" ".join(words(level.removeprefix("TrialState."))) for level in column.levels]
    if not set(states) <= _FINISHED | _NOT_STARTED | _UNFINISHED:
        return None
    return np.isin(column.values, [i for i, state in enumerate(states) if state in _UNFINISHED])


def record_finding(heading: str, column: Column, *, among_records: bool) -> Finding | None:
    """Return the reason, if any, why `column` may be a record of the run and not an input.

    `among_records` says whether the table has other columns that are certainly records.
    """
    if heading.startswith("params_"):
        return None
    name = phrase(heading)
    known = column.known
    if column.is_whole and _REPLICATE_NUMBERS.fullmatch(name):
        return Finding("numbers the replicates", "leave out")
    if name == "std" and column.is_whole and len(np.unique(known)) == len(known):
        return Finding("numbers the runs in their standard order", "leave out")
    if len(known) > 2 and known.min() == known.max():
        return Finding("has the same value in every row", "note")
    # A duration may be a real input, such as that of an anneal. It counts as a record only if it
    # is text, or if the table has other records.
    is_duration = "duration" in name.split() and (among_records or column.levels is not None)
    is_seed = column.is_whole and _SEEDS.fullmatch(name)
    if (
        is_duration
        or is_seed
        or name == "status"
        or _CLOCKS.fullmatch(name)
        or _RUN_TIMES.fullmatch(name)
    ):
        return Finding(_LIKE_A_RECORD, "refuse")
    if column.is_numeric and _RESULTS.fullmatch(name):
        return Finding(_LIKE_A_RESULT, "refuse")
    if column.date and (known % 1).any() and len(np.unique(known)) == len(known):
        return Finding("has a different time in every row, like a timestamp", "doubt")
    return None


def sibling_results(view: TableView, inputs: list[int], targets: list[int]) -> dict[int, Finding]:
    """Find the `inputs` whose name differs from a target's only by a number, as f1 from f2."""
    stems = {i: words(view.heading(i)) for i in (*inputs, *targets)}
    wanted = [stems[i] for i in targets if stems[i]]
    siblings = [i for i in inputs if stems[i] in wanted and _is_numbered(view.heading(i))]
    if len(siblings) == len(inputs):  # All columns are numbered alike, as x0, x1 and x2 are.
        return {}
    # In x1, y1, x2, y2 the columns are the coordinates of points.
    interleaved = any(stems[i] == ["x"] and i > min(siblings, default=i) for i in inputs)
    found = {}
    for i in (i for i in siblings if stems[i] != ["x"]):
        sure = stems[i][0] in _NUMBERED_RESULTS and not interleaved
        found[i] = Finding(_LIKE_A_RESULT, "leave out" if sure else "doubt")
    return found


def _is_numbered(heading: str) -> bool:
    return any(token.isdigit() for token in tokens(split_unit(heading)[0]))
