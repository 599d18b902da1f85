"""Decides which spellings in a column of text are one level, and refuses where it cannot tell."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence

from distill.data.numbers import is_number
from distill.errors import InvalidInput, printable
from distill.records import brief

# A leading apostrophe keeps a spreadsheet from running a cell as a formula, or from rewriting it.
_GUARD = re.compile(r"^'(?=\s*[=+\-@'\d]|(?i:true|false)$)")
_QUOTED = re.compile(r"""(['"])(.+)\1""")
_SEPARATOR = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])|(?<!\d)\s+|\s+(?!\d)")
# These are words, although they are as short as symbols.
_SHORT_WORDS = frozenset({"no", "on", "off", "ok", "up"})
_MIN_WORD_LETTERS = 3  # Text with fewer distinct letters is a symbol, such as CO, mM or AaBb.
_MAX_FORMULA_LETTERS = 5  # A formula in mixed case, such as CoCl2, seldom has more letters.
_MIN_TYPO_LETTERS = 5  # Shorter words often differ by one letter without being misspelt.
_COMMON_ROWS = 3  # A spelling that occurs in this many rows is assumed to be right.


def strip_text_guard(text: str) -> str:
    """Remove the leading apostrophe that makes a spreadsheet keep a cell as text."""
    return _GUARD.sub("", text)


def merge_spellings(counts: Mapping[str, int], label: str) -> tuple[dict[str, str], list[str]]:
    """Return the level that each spelling stands for, and warnings that list the changes.

    `counts` has the number of rows of each spelling. Spellings that differ only in case, spacing,
    quotes or trailing punctuation become the commonest of them. Raise if case may matter, or if a
    level looks like a typo.
    """
    groups: dict[str, list[str]] = {}
    for spelling in sorted(counts, key=lambda text: (-counts[text], len(text))):
        groups.setdefault(_normalize(spelling).casefold(), []).append(spelling)
    fix = "spell them alike if they are one level, or list the column in `keep` if they are not"
    for group in groups.values():
        if _case_may_matter(group):
            raise InvalidInput(f"{label}: the levels {brief(group)} differ only in case; {fix}")
    rows = {group[0]: sum(counts[spelling] for spelling in group) for group in groups.values()}
    if typo := _find_typo(rows):
        rare, usual = map(brief, typo)
        raise InvalidInput(f"{label}: {rare}, in one row, looks like {usual} misspelt; {fix}")
    levels = {spelling: group[0] for group in groups.values() for spelling in group}
    if not (changed := [spelling for spelling, level in levels.items() if spelling != level]):
        return levels, []
    read = f"read {brief(changed)} as {brief([levels[spelling] for spelling in changed])}"
    return levels, [f"{label}: {read}; list the column in `keep` if they are different levels"]


def level_meant(text: str, levels: Sequence[object]) -> int | None:
    """Return the index of the one level that `text` is another spelling of, or None."""
    written = [printable(str(level)) for level in levels]
    for spelling in (text, strip_text_guard(text)):
        if spelling in written:
            return written.index(spelling)
    key = _normalize(text).casefold()
    names = [str(level) for level in levels]
    found = [i for i, name in enumerate(names) if _normalize(name).casefold() == key]
    return found[0] if len(found) == 1 and not _case_may_matter([text, names[found[0]]]) else None


def find_number_spelt_twice(spellings: Iterable[str]) -> tuple[str, str] | None:
    """Find two texts that are one number but may be two labels, such as "1.1" and "1.10".

    A whole number with and without ".0" does not count, since programs write it both ways.
    """
    seen: dict[float, str] = {}
    for text in spellings:
        if is_number(text) and re.fullmatch(r"[\d.]+", text := re.sub(r"\.0*$", "", text.strip())):
            text = "0" + text if text.startswith(".") else text
            if (other := seen.setdefault(float(text), text)) != text:
                return other, text
    return None


def _normalize(text: str) -> str:
    """Return `text` without quotes, trailing punctuation and separators, but in its own case."""
    text = unicodedata.normalize("NFKC", strip_text_guard(text)).strip()
    if quoted := _QUOTED.fullmatch(text):
        text = quoted[2]
    return _SEPARATOR.sub("", text.rstrip(".,;: ")) or text


def _case_may_matter(spellings: Sequence[str]) -> bool:
    """Return whether spellings that differ in case could be symbols or formulas, like CO and Co."""
    plain = set(map(_normalize, spellings))
    folded = _normalize(spellings[0]).casefold()
    if len(plain) == 1 or folded in _SHORT_WORDS:
        return False
    letters = [character for character in folded if character.isalpha()]
    if len(set(letters)) < _MIN_WORD_LETTERS or re.search(r"[^\W\d]\d+[^\W\d]", folded):
        return True
    mixed = any(t not in (t.lower(), t.upper(), t.title(), t.capitalize()) for t in spellings)
    return mixed and len(letters) <= _MAX_FORMULA_LETTERS


def _find_typo(rows: Mapping[str, int]) -> tuple[str, str] | None:
    """Find a level that occurs once and is a typo of a common level, and return both.

    `rows` has the number of rows of each level. A replaced letter does not count as a typo, since
    hexene and hexane are different things.
    """
    rare = {level.casefold(): level for level, count in rows.items() if count == 1}
    if not rare:
        return None
    for level, count in rows.items():
        if count >= _COMMON_ROWS:
            for typo in _typos_of(level.casefold()):
                if typo in rare:
                    return rare[typo], level
    return None


def _typos_of(text: str) -> Iterator[str]:
    """Yield `text` with a letter lost, doubled or swapped, after the first of a long word."""
    for word in re.finditer(rf"[^\W\d_]{{{_MIN_TYPO_LETTERS},}}", text):
        for i in range(word.start() + 1, word.end()):
            head, letter, tail = text[:i], text[i], text[i + 1 :]
            yield head + tail
            yield head + 2 * letter + tail
            yield head + tail[:1] + letter + tail[1:]
