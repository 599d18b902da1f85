"""Decides which spellings in a column of text are one level, and refuses where it cannot."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from distill.data.numbers import is_number
from distill.errors import InvalidInput, printable
from distill.records import brief

# The apostrophe that keeps a spreadsheet from running a cell as a formula, or from rewriting it.
_GUARD = re.compile(r"^'(?=\s*[=+\-@'\d]|(?i:true|false)$)")
_QUOTED = re.compile(r"""(['"])(.+)\1""")
_SEPARATOR = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])|(?<!\d)\s+|\s+(?!\d)")
_SHORT_WORDS = frozenset({"no", "on", "off", "ok", "up"})
_LETTERS_OF_A_WORD = 3  # With fewer different letters, it is a symbol: CO, mM, AaBb.
_LETTERS_OF_A_FORMULA = 5  # A formula in mixed case, such as CoCl2, seldom has more.
_LETTERS_OF_A_SLIP = 5  # Shorter words differ by one letter without being misspelt.
_USUAL_ROWS = 3  # A spelling in so many rows is established.


def unguarded(text: str) -> str:
    """`text` without the apostrophe that keeps it text in a spreadsheet."""
    return _GUARD.sub("", text)


def merged_levels(counts: Mapping[str, int], label: str) -> tuple[dict[str, str], list[str]]:
    """The level that each spelling in `counts` stands for, and warnings that list the changes.

    Spellings that differ in case, spacing, quotes or a stray stop take the commonest of them.
    """
    groups: dict[str, list[str]] = {}
    for spelling in sorted(counts, key=lambda text: (-counts[text], len(text))):
        groups.setdefault(_plain(spelling).casefold(), []).append(spelling)
    fix = "spell them alike if they are one level, or list the column in `keep` if they are not"
    for group in groups.values():
        if _case_may_matter(group):
            raise InvalidInput(f"{label}: the levels {brief(group)} differ only in case; {fix}")
    rows = {group[0]: sum(counts[spelling] for spelling in group) for group in groups.values()}
    if slip := _slip_among(rows):
        rare, usual = map(brief, slip)
        raise InvalidInput(f"{label}: {rare}, in one row, looks like {usual} misspelt; {fix}")
    levels = {spelling: group[0] for group in groups.values() for spelling in group}
    if not (changed := [spelling for spelling, level in levels.items() if spelling != level]):
        return levels, []
    read = f"read {brief(changed)} as {brief([levels[spelling] for spelling in changed])}"
    return levels, [f"{label}: {read}; list the column in `keep` if they are different levels"]


def level_meant(text: str, levels: Sequence[object]) -> int | None:
    """The index of the one level of a model that `text` is another spelling of, or None."""
    written = [printable(str(level)) for level in levels]
    for spelling in (text, unguarded(text)):
        if spelling in written:
            return written.index(spelling)
    key, names = _plain(text).casefold(), [str(level) for level in levels]
    found = [i for i, name in enumerate(names) if _plain(name).casefold() == key]
    return found[0] if len(found) == 1 and not _case_may_matter([text, names[found[0]]]) else None


def one_number_twice(spellings: Iterable[str]) -> tuple[str, str] | None:
    """Two texts that are one number but may be two codes, as "1.1" and "1.10", or "7" and "07".

    A whole number with and without ".0" is one code, since programs write it both ways.
    """
    seen: dict[float, str] = {}
    for text in spellings:
        if is_number(text) and re.fullmatch(r"[\d.]+", text := re.sub(r"\.0*$", "", text.strip())):
            text = "0" + text if text.startswith(".") else text
            if (other := seen.setdefault(float(text), text)) != text:
                return other, text
    return None


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", unguarded(text)).strip()
    if quoted := _QUOTED.fullmatch(text):
        text = quoted[2]
    return _SEPARATOR.sub("", text.rstrip(".,;: ")) or text


def _case_may_matter(spellings: Sequence[str]) -> bool:
    """Whether spellings that differ in case could be symbols or formulas, as CO and Co are."""
    plain = set(map(_plain, spellings))
    folded = _plain(spellings[0]).casefold()
    if len(plain) == 1 or folded in _SHORT_WORDS:
        return False
    letters = [character for character in folded if character.isalpha()]
    if len(set(letters)) < _LETTERS_OF_A_WORD or re.search(r"[^\W\d]\d+[^\W\d]", folded):
        return True
    mixed = any(t not in (t.lower(), t.upper(), t.title(), t.capitalize()) for t in spellings)
    return mixed and len(letters) <= _LETTERS_OF_A_FORMULA


def _slip_among(rows: Mapping[str, int]) -> tuple[str, str] | None:
    """A level in one row that is a usual one with a letter lost, doubled or swapped, and that one.

    A changed letter does not count, since that makes hexene of hexane.
    """
    rare = {level.casefold(): level for level, count in rows.items() if count == 1}
    for level, count in rows.items() if rare else ():
        text = level.casefold()
        found = re.finditer(rf"[^\W\d_]{{{_LETTERS_OF_A_SLIP},}}", text)
        inner = (i for word in found for i in range(word.start() + 1, word.end()))
        for i in inner if count >= _USUAL_ROWS else ():
            head, letter, tail = text[:i], text[i], text[i + 1 :]
            for slip in (
                head + tail,
                head + 2 * letter + tail,
                head + tail[:1] + letter + tail[1:],
            ):
                if slip in rare:
                    return rare[slip], level
    return None
