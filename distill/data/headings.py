"""Splits column headings into words and units, and matches them with the names that users give."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from distill.data.spellings import strip_text_guard
from distill.errors import InvalidInput, printable
from distill.records import brief

# Only these count as units. Other text in brackets, such as "predicted", is part of the name.
_UNIT = re.compile(
    r".*[/°%‰²³^·$€£¥₹].*|-*|1|units?|[KCF]|deg\w*|rad|rpm|pp[mbt]|[kp]si|dBA?|lb[sf]?|ft|in|oz"
    r"|[TGMkhdcmµμunp]?(?:m|g|s|l|L|M|N|Nm|Pa|J|W|Wh|V|eV|A|Ah|Hz|mol|bar|Ω|[Oo]hm|S|F|H|T|B|t)\d?"
    r"|min|hrs?|h|d|sec|yr|(?:second|minute|hour|day|week|month|year|cycle|count)s?"
    r"|atm|[Tt]orr|mmHg|k?cal|cP|cSt|mph|hp|eq|equiv|phr|px|a\.?u\.?|Å|USD|EUR|GBP"
)
_BRACKETS = re.compile(r"(?P<bare>[^(\[]+)[(\[](?P<within>.*)[)\]]\s*")
_MAX_UNIT_LENGTH = 40  # Longer text is no unit, and the pattern is slow on it.


def words(heading: str) -> list[str]:
    """Return a heading's words in lower case. "runID" and "Run_id2" both give "run" and "id"."""
    return [token for token in tokens(heading) if not token.isdigit()]


def tokens(heading: str) -> list[str]:
    """Return the words and the numbers of a heading, in lower case."""
    return re.findall(r"[^\W\d_]+|\d+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold())


def phrase(heading: str) -> str:
    """Return the words of a heading, without its unit, joined by spaces for matching a pattern."""
    return " ".join(words(split_unit(heading)[0]))


def mentions(heading: str, nouns: Collection[str]) -> bool:
    """Return whether the heading has one of the `nouns`, or its plural, as a word."""
    return any(word in nouns or word.removesuffix("s") in nouns for word in words(heading))


def is_unit(text: str) -> bool:
    """Return whether `text` is a unit, perhaps after a factor or a word, as in "1000 rpm"."""
    return len(text) < _MAX_UNIT_LENGTH and bool(_UNIT.fullmatch(text.rpartition(" ")[2]))


def split_unit(heading: str) -> tuple[str, str]:
    """Split "load (kN)" into "load" and "kN". A heading without a unit has the unit ""."""
    found = _BRACKETS.fullmatch(heading)
    unit = found["within"].strip() if found else ""
    # Headings are matched in any case, so "KN" counts as a unit too.
    if found and any(map(is_unit, (unit, unit.lower(), unit[:1].lower() + unit[1:]))):
        return found["bare"].strip(), unit
    return heading, ""


def same_unit(one: str, other: str) -> bool:
    """Return whether two units differ only in spelling. A prefix's case matters: mW is not MW."""
    one, other = (
        re.sub(r"[\s°^]|deg(?=\s*[CFK]$)", "", unicodedata.normalize("NFKC", unit))
        for unit in (one, other)
    )
    prefixes = {one[:1], other[:1]}
    return one.casefold() == other.casefold() and prefixes not in ({"m", "M"}, {"p", "P"})


def matches(name: str, headings: Sequence[str]) -> list[int]:
    """Return the positions of the headings that spell `name`, ignoring case and spacing."""
    return _HeadingIndex(enumerate(headings)).find(name)


def match_all(names: Sequence[str], headings: Sequence[str]) -> dict[str, int]:
    """Return the position of each of a model's `names` that is among a table's `headings`.

    A heading may add a unit to a name that has none, and no column serves two names. Raise if a
    name fits two columns, or if its column is in another unit.
    """
    repeats = Counter(headings)
    wanted = set(names)
    found = {text: i for i, text in enumerate(headings) if text in wanted and repeats[text] == 1}
    if len(found) == len(wanted):
        return found
    split = {i: split_unit(text) for i, text in enumerate(headings) if text not in found}
    whole = _HeadingIndex((i, headings[i]) for i in split)
    bare = _HeadingIndex((i, stem) for i, (stem, unit) in split.items() if unit)
    for name in (name for name in names if name not in found):
        stem, unit = split_unit(name)
        fitting = [i for i in whole.find(name) or bare.find(stem) if i not in found.values()]
        if len(fitting) > 1:
            either = brief([headings[i] for i in fitting])
            raise InvalidInput(f"{brief(name)} could be any of {either}; rename the others")
        for i in fitting:
            require_unit(f"column {brief(headings[i])}", split[i][1], unit)
            found[name] = i
    return found


def require_unit(label: str, given: str, trained: str) -> None:
    """Raise if the `given` unit of a column and the `trained` one are both known, and differ."""
    if given and trained and not same_unit(given, trained):
        raise InvalidInput(
            f"{label} is in {brief(given)}, but the model was trained in {brief(trained)}; "
            "convert its values"
        )


class _HeadingIndex:
    """Looks up headings by their exact text, then ignoring case, then ignoring separators too."""

    def __init__(self, headings: Iterable[tuple[int, str]]) -> None:
        self._positions: dict[tuple[int, str], list[int]] = {}
        for position, heading in headings:
            for key in self._keys(heading):
                self._positions.setdefault(key, []).append(position)

    def find(self, name: str) -> list[int]:
        """Return the positions of the headings that match `name` most strictly."""
        keys = (*self._keys(name), *self._keys(printable(name)))
        return next(filter(None, map(self._positions.get, keys)), [])

    @staticmethod
    def _keys(heading: str) -> Iterable[tuple[int, str]]:
        return enumerate((heading, _folded(heading), _unspaced(heading)))


def _folded(heading: str) -> str:
    """Return the heading in lower case, with normalised characters and single spaces."""
    return " ".join(unicodedata.normalize("NFKC", strip_text_guard(heading)).casefold().split())


def _unspaced(heading: str) -> str:
    """Return the folded heading without spaces, underscores, quotes and joining marks."""
    return re.sub(r"[\s_'\"]|(?<=\w)[.-](?=[^\W\d])", "", _folded(heading))
