"""Finds the delimiter of a text table, and splits its lines into cells."""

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
from distill.tables.cell_kinds import COMMENT_MARKS, is_value, typical_width
from distill.tables.date_formats import is_date
from distill.tables.grid import Block, build_table
from distill.tables.numerals import has_uncertainty, is_numeral
from distill.tables.table import Table, require_size

_ALIGNED = "  "  # Cells are two or more spaces apart, so names and levels may hold single spaces.
_SPACES = " "
_NO_DELIMITER = "\0"  # No text holds this character, so splitting at it gives one column.
# The rarer a character is within a cell, the sooner it is tried.
_DELIMITERS = ("\t", ";", "|", ",", _SPACES, _ALIGNED)
# Each delimiter is tried in Python, and so only on a sample of at most this size.
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 2**18
_HEAD_CHARACTERS = 2**21  # The sample comes from this much text, which leaves room for comments.
_BLOCK_BYTES = 2**20  # A block is large enough for Arrow to be quick, and small as Python strings.
_LINES_PER_ROW = 1.01  # A file has a few more lines than rows: titles, comments and blank lines.
_QUOTED_LINE = re.compile(rb'^"((?:[^"\r\n]++|"")*+)"(?=\r?$)', re.MULTILINE)
_SPACED_CELL = {
    _SPACES: re.compile(r'"((?:[^"]|"")*)"(?!\S)|(\S+)'),
    _ALIGNED: re.compile(r'"((?:[^"]|"")*)"(?!\S)|(\S+(?: \S+)*)'),
}


def read_delimited(content: bytes) -> Table:
    """Return the table in the UTF-8 text `content`."""
    content = _unquote_lines(content)
    delimiter = _find_delimiter(content)
    # Refuse at once what is clearly too much. The exact counts are checked while reading.
    lines = max(content.count(b"\n"), content.count(b"\r"))
    if lines > _LINES_PER_ROW * limits.ROWS:
        require_size(lines, 1)
    if delimiter not in _SPACED_CELL:
        limits.require(content.count(delimiter.encode()), limits.CELLS, "cells")
    table = build_table(split_rows(content, delimiter), "line", spaced=delimiter in _SPACED_CELL)
    table.delimiter = delimiter
    return table


def blank_first_lines(content: bytes, lines: int) -> bytes:
    """Empty the first `lines` lines. They stay in place so that line numbers do not change."""
    if not lines:
        return content
    *first, rest = re.split(rb"\r\n?|\n", content, maxsplit=lines)
    if len(first) < lines:
        raise InvalidInput(f"skip_rows: is {lines:,}, which leaves nothing of the file")
    return b"\n" * lines + rest


def split_rows(content: bytes, delimiter: str) -> Iterator[Block]:
    """Split UTF-8 text into blocks of rows, each row with the number of its first line."""
    stream = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8")
    number = 1
    while text := stream.read(_BLOCK_BYTES):
        text += stream.readline(limits.LINE_CHARACTERS + 1)
        lines = text.removesuffix("\n").split("\n")
        last = number + len(lines) - 1
        limits.require(len(lines[-1]), limits.LINE_CHARACTERS, f"characters in line {last}")
        block = _split_in_bulk(lines, delimiter, has_quotes='"' in text)
        if block is not None:
            yield Block(number + np.arange(len(lines)), block)
            number += len(lines)
            continue
        numbers, rows = [], []
        pending = iter(lines)
        # A quoted cell may run on past the end of the block.
        following = itertools.chain(pending, (line.rstrip("\n") for line in stream))
        for line in pending:
            cells, line_count = _split_record(line, following, delimiter, number)
            numbers.append(number)
            rows.append(cells)
            number += line_count
        yield Block(np.array(numbers), pa.array(rows, pa.list_(pa.string())))


def _split_in_bulk(lines: list[str], delimiter: str, *, has_quotes: bool) -> pa.ListArray | None:
    """Split all `lines` in one call, or return None if they must be split record by record."""
    if not has_quotes and delimiter != _ALIGNED:
        text = pa.array(lines, pa.string())
        if delimiter == _SPACES:
            return pc.ascii_split_whitespace(pc.ascii_trim_whitespace(text))
        return pc.split_pattern(text, delimiter)
    if delimiter in _SPACED_CELL:
        return None
    try:
        *rows, _ = csv.reader([*lines, ""], delimiter=delimiter, skipinitialspace=True)
    except csv.Error:
        return None
    # A quote that is open at the end of a line joins two lines, which leaves too few rows.
    return pa.array(rows, pa.list_(pa.string())) if len(rows) == len(lines) else None


def _unquote_lines(content: bytes) -> bytes:
    """Remove the quotes from a file in which every line is one quoted cell.

    A spreadsheet saves a file like this if it expected another delimiter, and so did not split it.
    """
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
    """Return the cells of the record that starts at `line`, and the number of its lines.

    A quoted cell with line breaks takes its further lines from `following`.
    """
    if pattern := _SPACED_CELL.get(delimiter):
        return [bare or quoted.replace('""', '"') for quoted, bare in pattern.findall(line)], 1
    if '"' not in line:
        return line.split(delimiter), 1
    try:
        # The lenient reader comes first, since it allows spaces after a closing quote. If a quote
        # is still open at the end of the line, the last cell ends in the line break.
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
    """Return the first delimiter that leaves each number in a cell of its own.

    If none does, or only spaces do, return the one that comes closest.
    """
    lines = _sample(content)
    if not lines or _is_one_column(lines):
        return _NO_DELIMITER
    tab_counts = {line.count("\t") for line in lines}
    word_counts = {len(line.split()) for line in lines}
    if len(tab_counts) > 1 and len(word_counts) == 1 and any("\t\t" in line for line in lines):
        return _SPACES  # Here repeated tabs align the columns, and do not mark empty cells.
    scores = {}
    for delimiter in _DELIMITERS:
        rows = [_split_sample(line, delimiter) for line in lines]
        width = typical_width(rows)
        if width < 2:
            continue
        rows = [row for row in rows if len(row) == width]
        value_characters = sum(len(cell) for row in rows for cell in row if is_value(cell))
        unsplit_rows = sum(any(map(_holds_several_numbers, row)) for row in rows)
        splits_numbers = unsplit_rows <= len(rows) / 2
        if delimiter not in _SPACED_CELL and value_characters and splits_numbers:
            return delimiter
        # Rows of equal width count too: splitting at spaces within cells makes the widths uneven.
        scores[delimiter] = (value_characters > 0, splits_numbers, len(rows), value_characters)
    best = max(scores, key=scores.__getitem__, default=_NO_DELIMITER)
    if best in _SPACED_CELL:
        has_values, _, even_rows, _ = scores[best]
        if not has_values and even_rows < len(lines):
            return _NO_DELIMITER  # In a table of only words, a space is more likely part of a cell.
    return best


def _sample(content: bytes) -> list[str]:
    """Return the first lines that are not blank, without comments unless there is little else."""
    text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8").read(_HEAD_CHARACTERS)
    lines = [line for line in text.split("\n") if line.strip()]
    uncommented = [line for line in lines if not line.lstrip().startswith(COMMENT_MARKS)]
    lines = (
        uncommented if len(uncommented) > 1 or re.search(r"\d", "".join(uncommented)) else lines
    )[:_SAMPLE_LINES]
    sizes = itertools.accumulate(map(len, lines), initial=0)
    return [line for line, size in zip(lines, sizes, strict=False) if size < _SAMPLE_CHARACTERS]


def _is_one_column(lines: list[str]) -> bool:
    """Return whether `lines` are one name and then single values, such as "1,5" or "1 May 2024"."""
    name, *rest = (line.strip() for line in lines)
    if not rest or re.search(r"[\t;|,]", name) or _holds_several_numbers(name):
        return False
    # Under "x y", "1 200" is two values.
    return all(map(is_date, rest)) or (" " not in name and all(map(is_value, rest)))


def _split_sample(line: str, delimiter: str) -> list[str]:
    """Split one line of the sample. A line with a faulty quote counts as one cell."""
    with contextlib.suppress(InvalidInput):
        return [cell.strip() for cell in _split_record(line, iter(['"']), delimiter, 0)[0]]
    return [line.strip()]


def _holds_several_numbers(cell: str) -> bool:
    if is_value(cell) or has_uncertainty(cell):
        return False
    return sum(map(is_numeral, re.split(r"[\s;|,]+", cell))) > 1
