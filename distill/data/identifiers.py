"""Tell an identifier from an input, and a misspelling from a level."""

import re
import unicodedata
from collections.abc import Iterable

from distill.records import brief

_FEWEST_ROWS = 10  # In fewer, the real levels of a small design differ in most rows too.
_WORDS = frozenset({"id", "uid", "uuid", "guid", "identifier", "serial", "idx", "#"})
NUMBERING = {"index", "no", "nr", "num", "number", "sno", "code", "key", "unnamed", "rownames"}
NUMBERED = {"row", "run", "sample", "trial", "obs", "observation", "record", "case", "experiment"}
_NOTES = {"note", "comment", "remark", "description"}
_TIMES = {
    *("t", "time", "timestamp", "timestep", "step", "date", "year", "yr", "month", "week", "day"),
    *("hour", "minute", "second", "epoch", "iteration", "cycle", "period", "age"),
}


def words(name: str) -> list[str]:
    """The words of a name in lower case: "runID" and "Run_id2" both have "run" and "id"."""
    return re.findall(r"[^\W\d_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def mentions(name: str, nouns: set[str]) -> bool:
    return any(word in nouns or word.removesuffix("s") in nouns for word in words(name))


def is_notes_name(name: str) -> bool:
    return mentions(name, _NOTES)


def is_time_name(name: str) -> bool:
    return mentions(name, _TIMES)


def is_identifier_name(name: str) -> bool:
    said = words(name)
    return bool(said) and (said[-1] in _WORDS or said[0] == "id")


def has_identifier_levels(levels: int, rows: int) -> bool:
    """Whether text has too many different values for a model to learn anything of each."""
    return rows >= _FEWEST_ROWS and levels > rows / 2


def lookalikes(levels: Iterable[object], where: str) -> list[str]:
    """A warning if two levels differ only in case, spacing, a stray stop or an accent's code."""
    spellings: dict[str, object] = {}
    for level in levels:
        plain = "".join(unicodedata.normalize("NFKC", str(level)).casefold().split())
        plain = plain.rstrip(".,;:").strip("'\"") or plain
        if (other := spellings.setdefault(plain, level)) != level:
            return [
                f"{where}: {brief(other)} and {brief(level)} are different levels; if they are "
                "one, spell them alike"
            ]
    return []
