"""Parses numbers as people write them, with decimal commas, thousands separators and units."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

DECIMAL_MARKS = (".", ",")

# These mean "missing" in any column. Their case matters, since "Na" is sodium.
MISSING = frozenset(
    {"?", "NA", "N/A", "n/a", "NaN", "nan", "NaT", "NULL", "null", "<NA>", "\\N"}
    | {"#N/A", "#NV", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"}
)
# These mean "missing" only in a column of numbers. Among words, "none" and "-" are levels.
_MISSING_WORDS = frozenset(
    {word.lower() for word in MISSING}
    | {"none", "nil", "missing", "unknown", "n.a.", "n.a", "n.d.", "n/d", "nd", "tbd", "-nan"}
    | {".", "..", "...", "-", "--", "---", "*", "\N{EN DASH}", "\N{EM DASH}"}
)
MISSING_AMONG_NUMBERS = (
    _MISSING_WORDS
    | MISSING
    | {w.upper() for w in _MISSING_WORDS}
    | {w.title() for w in _MISSING_WORDS}
)

SAMPLE_ROWS = 1_000  # A column's type is chosen from this many rows, and then checked on all.
MAX_CELL_LENGTH = 100  # No number or unit is longer, and patterns are slow on long cells.
_GROUP_SEPARATORS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\u2019"
_CURRENCY = "[$€£¥₹]"
_UNIT = f"(?:{_CURRENCY}|[%‰]|[°µμΩA-Za-z][°µμΩ²³A-Za-z/]{{0,7}})"
_GAP = "[ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]?"


def _pattern(mark: str) -> str:
    """Return the regular expression for a number whose decimal mark is `mark`."""
    other = "," if mark == "." else r"\."
    groups = [
        f"[1-9][0-9]{{0,2}}(?:{spacer}[0-9]{{3}})+" for spacer in (other, f"[{_GROUP_SEPARATORS}]")
    ]
    if mark == ".":
        groups.append("[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}")  # This is the Indian grouping.
    whole = "|".join(["[0-9]+", *groups])
    digits = f"(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    return f"[+-]?(?:{digits}|(?i:inf|infinity))"


_NUMBER = {mark: f"^{_pattern(mark)}$" for mark in DECIMAL_MARKS}
_EITHER = f"(?:{_pattern('.')}|{_pattern(',')})"
_QUANTITY = f"^(?P<before>[+-]?{_CURRENCY}{_GAP})?(?P<number>{_EITHER}){_GAP}(?P<after>{_UNIT})?$"
# Japanese and Chinese input methods type these. NFKC would convert them, but would also turn a
# superscript into a digit.
_FULL_WIDTH = {chr(ord(character) + 0xFEE0): character for character in "0123456789.,+-"}
_TO_ASCII = _FULL_WIDTH | {"\N{MINUS SIGN}": "-"}
_ASCII_TABLE = str.maketrans(_TO_ASCII)
_NOTATIONS = (
    ("^=\"(.*)\"$|^'([^']*)'?$", r"\1\2"),  # Spreadsheets keep a number as text like this.
    ("\N{EN DASH}", "-"),
    (r"^\(([^()+-]*[0-9][^()+-]*)\)$", r"-\1"),  # Accountants write -2.5 as (2.5), or as 2.5-.
    ("^([0-9][0-9.,]*)-$", r"-\1"),
    ("^([+-]?[0-9]*[.][0-9]*)[dD]([+-]?[0-9]+)$", r"\1e\2"),  # Fortran's exponent is a D.
)
_ONE_NUMBER = re.compile(f"[(=\"']{{0,2}}[+-]?(?:{_CURRENCY}{_GAP})?{_EITHER}{_GAP}[%€)\"'-]?")
ONE_QUANTITY = re.compile(_QUANTITY)
PLUS_MINUS = "(?:±|\\+/?[-\N{MINUS SIGN}])"
_WITH_UNCERTAINTY = re.compile(
    rf"\(?{_EITHER}{_GAP}{_UNIT}?{_GAP}\(?{PLUS_MINUS}{_GAP}{_EITHER}[^0-9]*"
    r"|[+-]?[0-9]*[.,][0-9]+\([0-9]+\)(?:[eE][+-]?[0-9]+)?[^0-9]*"
)


def is_numeral(cell: str) -> bool:
    """Return whether `cell` is a number under either decimal mark."""
    if len(cell) >= MAX_CELL_LENGTH:
        return False
    return bool(_ONE_NUMBER.fullmatch(cell if cell.isascii() else cell.translate(_ASCII_TABLE)))


def has_uncertainty(cell: str) -> bool:
    """Return whether `cell` is one value with its uncertainty, as "1.2 ± 0.1 mm" or "1.23(4)"."""
    return len(cell) < MAX_CELL_LENGTH and bool(_WITH_UNCERTAINTY.fullmatch(cell))


def parse_numbers(text: pa.ChunkedArray, marks: Iterable[str]) -> dict[str, pa.ChunkedArray]:
    """Parse `text` with each of the decimal `marks`, and return the results of those that fit.

    A mark fits if every cell parses. If both give the same numbers, only "." is returned.
    """
    found = {mark: values for mark in marks if (values := _parse(text, mark)) is not None}
    return {".": found["."]} if len(found) == 2 and found["."].equals(found[","]) else found


def is_parsable(text: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    """Return for each cell whether it is a number with this decimal `mark`."""
    return pc.match_substring_regex(text, _NUMBER[mark])


def normalize_notation(text: pa.ChunkedArray) -> tuple[pa.ChunkedArray, set[str]]:
    """Return `text` with plain digits, signs and exponents and without units, and the set of units.

    The set holds "" if some number has no unit.
    """
    if not pc.all(pc.string_is_ascii(text)).as_py():
        for character, replacement in _TO_ASCII.items():
            text = pc.replace_substring(text, character, replacement)
    for pattern, replacement in _NOTATIONS:
        text = pc.replace_substring_regex(text, pattern, replacement)
    parts = pc.extract_regex(text, _QUANTITY)
    before, number, after = (pc.struct_field(parts, name) for name in ("before", "number", "after"))
    sign = pc.if_else(pc.starts_with(before, "-"), "-", "")
    units = pc.binary_join_element_wise(pc.utf8_trim(before, "+-" + _GROUP_SEPARATORS), after, "")
    bare = pc.coalesce(pc.binary_join_element_wise(sign, number, ""), text)
    return bare, set(pc.unique(units).drop_null().to_pylist())


def marks_in_use(columns: Iterable[pa.ChunkedArray]) -> set[str]:
    """Return each decimal mark that some cell of a numeric column can only be parsed with."""
    marks = set()
    for column in columns:
        if pa.types.is_string(column.type):
            cells = column[:SAMPLE_ROWS].drop_null()
            point, comma = (is_parsable(cells, mark).to_numpy() for mark in DECIMAL_MARKS)
            if (point | comma).sum() > len(cells) / 2:
                marks.update(np.where(point, ".", ",")[point != comma].tolist())
    return marks


def _parse(text: pa.ChunkedArray, mark: str) -> pa.ChunkedArray | None:
    """Return `text` as float64, or None if some cell is not a number with this decimal `mark`."""

    def all_parsable(cells: pa.ChunkedArray) -> bool:
        return bool(pc.all(is_parsable(cells, mark), min_count=0).as_py())

    if not all_parsable(text[:SAMPLE_ROWS]):
        return None
    if mark == "." or not pc.any(pc.match_substring(text, ".")).as_py():
        try:  # A plain cast is much quicker than the pattern, and succeeds for most columns.
            return (text if mark == "." else pc.replace_substring(text, ",", ".")).cast("float64")
        except pa.ArrowInvalid:
            pass
    if not all_parsable(text):
        return None
    bare = pc.replace_substring_regex(
        text, f"[{_GROUP_SEPARATORS}{',' if mark == '.' else '.'}]", ""
    )
    return pc.replace_substring(bare, ",", ".").cast("float64")
