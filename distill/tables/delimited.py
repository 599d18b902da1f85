"""Split text into rows of cells, finding what separates them."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distill import limits
from distill.errors import InvalidInput
from distill.tables.date_formats import is_date
from distill.tables.grid import Block, gather
from distill.tables.looks import COMMENT_MARKS, is_value, usual_width
from distill.tables.numerals import is_numeral
from distill.tables.table import Table, require_size

_ALIGNED = "  "  # Two spaces or more, so that names and levels may hold one.
_SPACES = " "
_NONE = "\0"  # One column.
# The rarer a character is within a cell, the sooner it is tried.
_DELIMITERS = ("\t", ";", "|", ",", _SPACES, _ALIGNED)
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 2**18  # Each delimiter is tried on these, in Python.
_HEAD_CHARACTERS = 2**21  # The sample is taken from these, which leaves room for comments.
_BLOCK_BYTES = 2**20  # Enough that Arrow does the work, and little to hold as Python text.
_LINES_PER_ROW = 1.01  # Titles, comments and blank lines do not count as rows.
_QUOTED_LINE = re.compile(rb'^"((?:[^"\r\n]++|"")*+)"(?=\r?$)', re.MULTILINE)
_SPACED_CELL = {
    _SPACES: re.compile(r'"((?:[^"]|"")*)"(?!\S)|(\S+)'),
    _ALIGNED: re.compile(r'"((?:[^"]|"")*)"(?!\S)|(\S+(?: \S+)*)'),
}


def read_delimited(content: bytes) -> Table:
    """The table in UTF-8 text."""
    content = _unwrapped(content)
    delimiter = _find_delimiter(content)
    # Refuse at once what is clearly too much. The exact counts are checked while reading.
    lines = max(content.count(b"\n"), content.count(b"\r"))
    if lines > _LINES_PER_ROW * limits.ROWS:
        require_size(lines, 1)
    if delimiter not in _SPACED_CELL:
        limits.require(content.count(delimiter.encode()), limits.CELLS, "cells")
    table = gather(split(content, delimiter), "line", spaced=delimiter in _SPACED_CELL)
    table.delimiter = delimiter
    return table


def blanked(content: bytes, lines: int) -> bytes:
    """With its first lines emptied, so that the others keep their numbers."""
    *first, rest = re.split(rb"\r\n?|\n", content, maxsplit=lines) if lines else [content]
    if len(first) < lines:
        raise InvalidInput(f"skip_rows: is {lines:,}, which leaves nothing of the file")
    return b"\n" * lines + rest if lines else content


def split(content: bytes, delimiter: str) -> Iterator[Block]:
    stream, number = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8"), 1
    while text := stream.read(_BLOCK_BYTES):
        text += stream.readline(limits.LINE_CHARACTERS + 1)
        lines = text.removesuffix("\n").split("\n")
        last = number + len(lines) - 1
        limits.require(len(lines[-1]), limits.LINE_CHARACTERS, f"characters in line {last}")
        whole = None
        if '"' not in text and delimiter != _ALIGNED:
            whole = pa.array(lines, pa.string())  # Arrow splits them all at once.
            if delimiter == _SPACES:
                whole = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(whole))
            else:
                whole = pc.split_pattern(whole, delimiter)
        elif delimiter not in _SPACED_CELL:
            with contextlib.suppress(csv.Error):  # A quote left open at a line's end costs a row.
                *rows, _ = csv.reader([*lines, ""], delimiter=delimiter, skipinitialspace=True)
                whole = pa.array(rows, pa.list_(pa.string())) if len(rows) == len(lines) else None
        if whole is not None:
            yield Block(number + np.arange(len(lines)), whole)
            number += len(lines)
            continue
        numbers, rows, pending = [], [], iter(lines)
        following = itertools.chain(pending, (line.rstrip("\n") for line in stream))
        for line in pending:
            cells, taken = _split_record(line, following, delimiter, number)
            numbers.append(number)
            rows.append(cells)
            number += taken
        yield Block(np.array(numbers), pa.array(rows, pa.list_(pa.string())))


def _unwrapped(content: bytes) -> bytes:
    """A spreadsheet that expects another separator saves each whole line as one quoted cell."""
    lines = [line.encode() for line in _sample(content)] if re.match(rb'\s*"', content) else []
    if not lines or not all(map(_QUOTED_LINE.fullmatch, lines)):
        return content
    first = lines[0].decode()[1:-1]
    if is_value(first) or not any(all(mark in line for line in lines) for mark in b",;\t|"):
        return content
    return _QUOTED_LINE.sub(lambda line: line[1].replace(b'""', b'"'), content)


def _split_record(
    line: str, following: Iterator[str], delimiter: str, number: int
) -> tuple[list[str], int]:
    """The cells of the record that starts at `line`, and how many lines it took."""
    if pattern := _SPACED_CELL.get(delimiter):
        return [bare or quoted.replace('""', '"') for quoted, bare in pattern.findall(line)], 1
    if '"' not in line:
        return line.split(delimiter), 1
    try:
        # Leniently first, for spaces after a closing quote. An open quote takes the line's end in.
        cells = next(csv.reader([line + "\n"], delimiter=delimiter, skipinitialspace=True))
        if not cells[-1].endswith("\n") or line.startswith(COMMENT_MARKS):
            return cells, 1
        lines = (text + "\n" for text in itertools.chain([line], following))
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        return next(reader), reader.line_num
    except csv.Error:
        cause = 'a quote (") is never closed, or its text is far too long'
        raise InvalidInput(f"line {number}: {cause}; close or remove it") from None


def _find_delimiter(content: bytes) -> str:
    """The first delimiter that sets numbers apart and leaves none stuck together."""
    lines = _sample(content)
    if not lines or _is_one_column(lines):
        return _NONE
    tabs, words = {line.count("\t") for line in lines}, {len(line.split()) for line in lines}
    if len(tabs) > 1 and len(words) == 1 and any("\t\t" in line for line in lines):
        return _SPACES  # Runs of tabs line the columns up, rather than stand around empty cells.
    scores = {}
    for delimiter in _DELIMITERS:
        rows = [_split_sample(line, delimiter) for line in lines]
        width = usual_width(rows)
        if width < 2:
            continue
        rows = [row for row in rows if len(row) == width]
        values = sum(len(cell) for row in rows for cell in row if is_value(cell))
        stuck = sum(any(map(_holds_several_numbers, row)) for row in rows)
        # The spaces within names and levels make rows of uneven width.
        scores[delimiter] = (values > 0, stuck <= len(rows) / 2, len(rows), values)
        if delimiter not in _SPACED_CELL and values and stuck <= len(rows) / 2:
            return delimiter
    best = max(scores, key=scores.__getitem__, default=_NONE)
    if best in _SPACED_CELL:
        has_values, _, even_rows, _ = scores[best]
        if not has_values and even_rows < len(lines):
            return _NONE  # Where all is words, a space is more likely within a cell.
    return best


def _sample(content: bytes) -> list[str]:
    """The first lines that are neither blank nor, if there are others, comments."""
    text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8").read(_HEAD_CHARACTERS)
    lines = [line for line in text.split("\n") if line.strip()]
    plain = [line for line in lines if not line.lstrip().startswith(COMMENT_MARKS)]
    lines = (plain if len(plain) > 1 or re.search(r"\d", "".join(plain)) else lines)[:_SAMPLE_LINES]
    sizes = itertools.accumulate(map(len, lines), initial=0)
    return [line for line, size in zip(lines, sizes, strict=False) if size < _SAMPLE_CHARACTERS]


def _is_one_column(lines: list[str]) -> bool:
    """Whether a name is followed by one value a line, which may hold a comma or a space."""
    name, *rest = (line.strip() for line in lines)
    if not rest or re.search(r"[\t;|,]", name) or _holds_several_numbers(name):
        return False
    # Under "x y", "1 200" is two values.
    return all(map(is_date, rest)) or (" " not in name and all(map(is_value, rest)))


def _split_sample(line: str, delimiter: str) -> list[str]:
    with contextlib.suppress(InvalidInput):
        return [cell.strip() for cell in _split_record(line, iter(['"']), delimiter, 0)[0]]
    return [line.strip()]


def _holds_several_numbers(cell: str) -> bool:
    return not is_value(cell) and sum(map(is_numeral, re.split(r"[\s;|,]+", cell))) > 1
