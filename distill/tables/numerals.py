"""Numbers as people write them: decimal commas, thousands separators, signs and units."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MARKS = (".", ",")

# Missing in any column. Case matters: "Na" is sodium.
MISSING = frozenset(
    {"?", "NA", "N/A", "n/a", "NaN", "nan", "NaT", "NULL", "null", "<NA>", "\\N"}
    | {"#N/A", "#NV", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"}
)
# Among numbers, in any case. Among words, "none" and "-" are levels like any other.
_NO_NUMBER = frozenset(
    {word.lower() for word in MISSING}
    | {"none", "nil", "missing", "unknown", "n.a.", "n.a", "n.d.", "n/d", "nd", "tbd", "-nan"}
    | {".", "..", "...", "-", "--", "---", "*", "\N{EN DASH}", "\N{EM DASH}"}
)
NO_NUMBER = _NO_NUMBER | MISSING | {w.upper() for w in _NO_NUMBER} | {w.title() for w in _NO_NUMBER}

SAMPLE_ROWS = 1_000  # A column's kind shows in these; the rest is then checked against it.
LONGEST = 100  # No number or unit is longer, and patterns are slow on long cells.
_SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\u2019"
_CURRENCY = "[$€£¥₹]"
_UNIT = f"(?:{_CURRENCY}|[%‰]|[°µμΩA-Za-z][°µμΩ²³A-Za-z/]{{0,7}})"
_GAP = "[ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]?"


def _pattern(mark: str) -> str:
    other = "," if mark == "." else r"\."
    groups = [f"[1-9][0-9]{{0,2}}(?:{spacer}[0-9]{{3}})+" for spacer in (other, f"[{_SPACERS}]")]
    if mark == ".":
        groups.append("[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}")  # Lakhs and crores.
    whole = "|".join(["[0-9]+", *groups])
    digits = f"(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    return f"[+-]?(?:{digits}|(?i:inf|infinity))"


_NUMBER = {mark: f"^{_pattern(mark)}$" for mark in MARKS}
_EITHER = f"(?:{_pattern('.')}|{_pattern(',')})"
_QUANTITY = f"^(?P<before>[+-]?{_CURRENCY}{_GAP})?(?P<number>{_EITHER}){_GAP}(?P<after>{_UNIT})?$"
# Japanese and Chinese input methods type these. NFKC would convert them, but would also turn a
# superscript into a digit.
_FULL_WIDTH = {chr(ord(character) + 0xFEE0): character for character in "0123456789.,+-"}
_TO_ASCII = _FULL_WIDTH | {"\N{MINUS SIGN}": "-"}
_ASCII_TABLE = str.maketrans(_TO_ASCII)
_RESPELLINGS = (
    ("^=\"(.*)\"$|^'([^']*)'?$", r"\1\2"),  # Spreadsheets' ways to keep a number as text.
    ("\N{EN DASH}", "-"),
    (r"^\(([^()+-]*[0-9][^()+-]*)\)$", r"-\1"),  # Accountants' negatives.
    ("^([0-9][0-9.,]*)-$", r"-\1"),
    ("^([+-]?[0-9]*[.][0-9]*)[dD]([+-]?[0-9]+)$", r"\1e\2"),  # Fortran's exponent.
)
_ONE_NUMBER = re.compile(f"[(=\"']{{0,2}}[+-]?(?:{_CURRENCY}{_GAP})?{_EITHER}{_GAP}[%€)\"'-]?")
ONE_QUANTITY = re.compile(_QUANTITY)


def is_numeral(cell: str) -> bool:
    """Whether `cell` is a number under either decimal mark."""
    if len(cell) >= LONGEST:
        return False
    return bool(_ONE_NUMBER.fullmatch(cell if cell.isascii() else cell.translate(_ASCII_TABLE)))


def readings(text: pa.ChunkedArray, marks: Iterable[str]) -> dict[str, pa.ChunkedArray]:
    """The numbers in `text` under each of the decimal `marks` with which all of it reads."""
    found = {mark: values for mark in marks if (values := _read(text, mark)) is not None}
    return {".": found["."]} if len(found) == 2 and found["."].equals(found[","]) else found


def readable(text: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(text, _NUMBER[mark])


def respelled(text: pa.ChunkedArray) -> tuple[pa.ChunkedArray, set[str]]:
    """`text` with plain signs and exponents, and without its units, which are returned too."""
    if not pc.all(pc.string_is_ascii(text)).as_py():
        for character, replacement in _TO_ASCII.items():
            text = pc.replace_substring(text, character, replacement)
    for pattern, replacement in _RESPELLINGS:
        text = pc.replace_substring_regex(text, pattern, replacement)
    parts = pc.extract_regex(text, _QUANTITY)
    before, number, after = (pc.struct_field(parts, name) for name in ("before", "number", "after"))
    sign = pc.if_else(pc.starts_with(before, "-"), "-", "")
    units = pc.binary_join_element_wise(pc.utf8_trim(before, "+-" + _SPACERS), after, "")
    bare = pc.coalesce(pc.binary_join_element_wise(sign, number, ""), text)
    return bare, set(pc.unique(units).drop_null().to_pylist())


def marks_in_use(columns: Iterable[pa.ChunkedArray]) -> set[str]:
    """The decimal marks that some column of numbers can only be read with."""
    marks = set()
    for column in columns:
        if pa.types.is_string(column.type):
            cells = column[:SAMPLE_ROWS].drop_null()
            point, comma = (readable(cells, mark).to_numpy() for mark in MARKS)
            if (point | comma).sum() > len(cells) / 2:
                marks.update(np.where(point, ".", ",")[point != comma].tolist())
    return marks


def _read(text: pa.ChunkedArray, mark: str) -> pa.ChunkedArray | None:
    def all_readable(cells: pa.ChunkedArray) -> bool:
        return bool(pc.all(readable(cells, mark), min_count=0).as_py())

    if not all_readable(text[:SAMPLE_ROWS]):
        return None
    if mark == "." or not pc.any(pc.match_substring(text, ".")).as_py():
        try:  # Most columns need no pattern matched beyond the sample.
            return (text if mark == "." else pc.replace_substring(text, ",", ".")).cast("float64")
        except pa.ArrowInvalid:
            pass
    if not all_readable(text):
        return None
    bare = pc.replace_substring_regex(text, f"[{_SPACERS}{',' if mark == '.' else '.'}]", "")
    return pc.replace_substring(bare, ",", ".").cast("float64")
