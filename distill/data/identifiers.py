"""Tells identifiers, row numbers and free text from inputs."""

import numpy as np

from distill.backends.ops import Floats
from distill.data.headings import mentions, words
from distill.data.table_view import Column, Finding
from distill.records import brief

_MIN_ROWS = 3  # Fewer values show no pattern.
_MIN_COUNTING_ROWS = 6  # Fewer values may count up by chance, as 2, 3, 4 do.
_MANY_VALUES = 10  # A pattern in this many values is hardly chance.
# Text is an identifier if it has more than this many levels per row. A screening experiment with a
# few dozen reagents repeats only some of them, so the threshold is higher for few levels.
_MAX_LEVELS_PER_ROW = 0.75
_MAX_LEVELS_PER_ROW_IF_FEW = 0.9
_FEW_LEVELS = 30
_WORDS_OF_PROSE = (
    4  # Free text averages this many words. A level has fewer, as "grey cast iron" has.
)
# An index has gaps where rows were removed. These are the greatest ranges, as multiples of the
# number of rows, of an index that is nearly complete and of one from which a subset was taken.
_SPAN_OF_A_COUNT = 1.25
_SPAN_OF_A_SUBSET = 3
_MIN_SERIAL_NUMBER = 100_000  # Shorter whole numbers of one length are more often measurements.

_IDENTIFIERS = {"id", "uid", "uuid", "guid", "identifier", "serial", "idx", "#"}
_NUMBERING = {"index", "no", "nr", "num", "number", "sno", "code", "key", "unnamed", "rownames"}
_NUMBERED = {"row", "run", "sample", "trial", "obs", "observation", "record", "case", "experiment"}
_LABELS = {"name", "label", "title", "specimen", "file", "filename", "path", "url", "hash", "tag"}
_NOTES = {"note", "comment", "remark", "description"}
_TIMES = {
    *("t", "time", "timestamp", "timestep", "step", "date", "year", "yr", "month", "week", "day"),
    *("hour", "minute", "second", "epoch", "iteration", "cycle", "period", "age"),
}
IS_EMPTY = "is empty"
_NAMED_LIKE_AN_ID = Finding("is named like an identifier", "doubt")


def is_notes_name(heading: str) -> bool:
    """Return whether a heading, such as "Comments", names a column of free text."""
    return mentions(heading, _NOTES)


def has_identifier_levels(levels: int, rows: int) -> bool:
    """Return whether text repeats so seldom that a model could learn nothing about its levels."""
    share = _MAX_LEVELS_PER_ROW_IF_FEW if levels <= _FEW_LEVELS else _MAX_LEVELS_PER_ROW
    return rows >= _MANY_VALUES and levels > share * rows


def identifier_finding(heading: str | None, column: Column) -> Finding | None:
    """Return the reason, if any, why `column` may be an identifier, free text or empty.

    `heading` is "" for an unnamed column, and None in a table without a header.
    """
    known = column.known
    if not len(known):
        return Finding(IS_EMPTY, "leave out")
    if len(known) < len(column.values) / 2 and (heading == "" or column.levels is not None):
        return Finding("is mostly empty", "leave out")
    found = None
    if column.levels is not None:
        found = _text_finding(
            heading or "", [column.levels[int(i)] for i in np.unique(known)], len(known)
        )
    elif column.is_whole:
        found = _integer_finding(heading, known)
    return found or (Finding("has no name", "doubt") if heading == "" else None)


def _is_identifier_name(heading: str) -> bool:
    name_words = words(heading)
    return bool(name_words) and (name_words[-1] in _IDENTIFIERS or name_words[0] == "id")


def _text_finding(heading: str, levels: list[str], rows: int) -> Finding | None:
    """Judge a text column by its heading and by the distinct `levels` in its `rows` values."""
    count = len(levels)
    is_id = _is_identifier_name(heading)
    reason = f"has {count:,} different values in {rows:,} rows, like an identifier or free text"
    is_prose = np.mean([len(level.split()) for level in levels]) >= _WORDS_OF_PROSE
    named_like_labels = is_id or not heading or mentions(heading, _NUMBERING | _NUMBERED | _LABELS)
    if is_notes_name(heading):
        return Finding(f"looks like free text, such as {brief(levels[0])}", "leave out")
    if has_identifier_levels(count, rows):
        # Under a name such as "solvent", these may be real levels that were each tried once.
        return Finding(
            reason, "leave out" if named_like_labels or is_prose else "leave out in doubt"
        )
    if is_prose:
        return Finding(f"looks like free text, such as {brief(levels[0])}", "doubt")
    if count == rows >= _MIN_ROWS:
        if is_id or not heading:
            return Finding(reason, "leave out")
        return Finding(reason, "doubt" if named_like_labels else "note")
    return _NAMED_LIKE_AN_ID if is_id else None


def _integer_finding(heading: str | None, known: Floats) -> Finding | None:
    """Judge a column of whole numbers by its heading, and by whether its values count the rows."""
    name_words = words(heading or "")
    rows = len(known)
    is_id = _is_identifier_name(heading or "")
    is_counter = bool(name_words) and set(name_words) <= _NUMBERING | _NUMBERED
    low, high = known.min(), known.max()
    distinct = 1 < rows <= high - low + 1 and len(np.unique(known)) == rows
    counting = distinct and high - low < _SPAN_OF_A_COUNT * rows
    close = distinct and high - low < _SPAN_OF_A_SUBSET * rows
    if (distinct and (is_id or heading == "")) or (close and is_counter):
        return Finding("numbers the rows, like an index or an identifier", "leave out")
    if is_id or is_counter:
        return _NAMED_LIKE_AN_ID
    if not distinct or rows < _MIN_ROWS or mentions(heading or "", _TIMES):
        return None
    # These are only notes. A setting that was stepped through looks just like an index, and a
    # fitted kernel learns to ignore a useless input.
    if counting and (rows >= _MIN_COUNTING_ROWS or low in (0, 1)):
        return Finding(f"counts from {low:.0f} to {high:.0f}, like an index", "note")
    same_length = low >= _MIN_SERIAL_NUMBER and len(f"{low:.0f}") == len(f"{high:.0f}")
    ascending = close and np.diff(known).min() == 1
    numbering = bool(_NUMBERING & set(name_words[-1:]))
    if rows >= _MANY_VALUES and (ascending or same_length or numbering):
        return Finding("has a different whole number in every row, like an identifier", "note")
    return None
