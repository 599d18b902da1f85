"""Tells identifiers, row numbers and free text from inputs."""

import numpy as np

from distill.backends.ops import Floats
from distill.data.headings import mentions, words
from distill.data.sheet import Column, Finding
from distill.records import brief

_FEWEST_ROWS = 3  # Fewer values show no pattern.
_FEWEST_OF_A_RUN = 6  # Fewer count up by chance, as 1, 2, 3 does.
_MANY_VALUES = 10  # From here on, a pattern in all of a column's values is hardly chance.
# Levels per row. A screening of a few dozen reagents repeats few of them, but it repeats some.
_SCREENED_LEVELS, _SHARE_IN_A_SCREENING, _SHARE_OTHERWISE = 30, 0.9, 0.75
_WORDS_OF_PROSE = 4  # A level has fewer, as in "grey cast iron".
_SPAN_OF_A_COUNT, _SPAN_OF_A_SUBSET = 1.25, 3  # Per row: an index has gaps where rows were removed.
_LEAST_SERIAL = 100_000  # Shorter whole numbers of one length are more often measurements.

_IDENTIFIERS = {"id", "uid", "uuid", "guid", "identifier", "serial", "idx", "#"}
_NUMBERING = {"index", "no", "nr", "num", "number", "sno", "code", "key", "unnamed", "rownames"}
_NUMBERED = {"row", "run", "sample", "trial", "obs", "observation", "record", "case", "experiment"}
_LABELS = {"name", "label", "title", "specimen", "file", "filename", "path", "url", "hash", "tag"}
_NOTES = {"note", "comment", "remark", "description"}
_TIMES = {
    *("t", "time", "timestamp", "timestep", "step", "date", "year", "yr", "month", "week", "day"),
    *("hour", "minute", "second", "epoch", "iteration", "cycle", "period", "age"),
}
_NAMED = Finding("is named like an identifier", "doubt")


def is_notes_name(heading: str) -> bool:
    return mentions(heading, _NOTES)


def has_identifier_levels(levels: int, rows: int) -> bool:
    """Whether text repeats so seldom that a model could learn nothing of its levels."""
    share = _SHARE_IN_A_SCREENING if levels <= _SCREENED_LEVELS else _SHARE_OTHERWISE
    return rows >= _MANY_VALUES and levels > share * rows


def identifier_finding(heading: str | None, column: Column) -> Finding | None:
    """What speaks against `column` as an input. `heading` is None in a table without a header."""
    known = column.known
    if not len(known):
        return Finding("is empty", "leave out")
    if len(known) < len(column.values) / 2 and (heading == "" or column.levels is not None):
        return Finding("is mostly empty", "leave out")
    found = None
    if column.levels is not None:
        found = _of_text(
            heading or "", [column.levels[int(i)] for i in np.unique(known)], len(known)
        )
    elif column.is_whole:
        found = _of_integers(heading, known)
    return found or (Finding("has no name", "doubt") if heading == "" else None)


def _is_identifier_name(heading: str) -> bool:
    said = words(heading)
    return bool(said) and (said[-1] in _IDENTIFIERS or said[0] == "id")


def _of_text(heading: str, levels: list[str], rows: int) -> Finding | None:
    count, is_id = len(levels), _is_identifier_name(heading)
    varied = f"has {count:,} different values in {rows:,} rows, like an identifier or free text"
    prose = np.mean([len(level.split()) for level in levels]) >= _WORDS_OF_PROSE
    labels = is_id or not heading or mentions(heading, _NUMBERING | _NUMBERED | _LABELS)
    if is_notes_name(heading):
        return Finding(f"looks like free text, such as {brief(levels[0])}", "leave out")
    if has_identifier_levels(count, rows):
        # Under a name such as "solvent", these may be real levels that were each tried once.
        return Finding(varied, "leave out" if labels or prose else "leave out in doubt")
    if prose:
        return Finding(f"looks like free text, such as {brief(levels[0])}", "doubt")
    if count == rows >= _FEWEST_ROWS:
        return Finding(
            varied, "leave out" if is_id or not heading else "doubt" if labels else "note"
        )
    return _NAMED if is_id else None


def _of_integers(heading: str | None, known: Floats) -> Finding | None:
    said, rows = words(heading or ""), len(known)
    is_id = _is_identifier_name(heading or "")
    is_counter = bool(said) and set(said) <= _NUMBERING | _NUMBERED
    low, high = known.min(), known.max()
    distinct = 1 < rows <= high - low + 1 and len(np.unique(known)) == rows
    counting = distinct and high - low < _SPAN_OF_A_COUNT * rows
    close = distinct and high - low < _SPAN_OF_A_SUBSET * rows
    if (distinct and (is_id or heading == "")) or (close and is_counter):
        return Finding("numbers the rows, like an index or an identifier", "leave out")
    if is_id or is_counter:
        return _NAMED
    if not distinct or rows < _FEWEST_ROWS or mentions(heading or "", _TIMES):
        return None
    # A setting that was stepped through looks the same, and a kernel ignores a useless input.
    if counting and (rows >= _FEWEST_OF_A_RUN or low in (0, 1)):
        return Finding(f"counts from {low:.0f} to {high:.0f}, like an index", "note")
    same_length = low >= _LEAST_SERIAL and len(f"{low:.0f}") == len(f"{high:.0f}")
    ascending = close and np.diff(known).min() == 1
    numbering = bool(_NUMBERING & set(said[-1:]))
    if rows >= _MANY_VALUES and (ascending or same_length or numbering):
        return Finding("has another whole number in every row, like an identifier", "note")
    return None
