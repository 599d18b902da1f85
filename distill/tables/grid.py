"""Gather rows of text cells into a table, leaving out what is around and between the data."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distill.errors import InvalidInput
from distill.records import brief, counted
from distill.tables import looks
from distill.tables.layout import Layout, Row, find_layout
from distill.tables.numerals import MISSING, is_numeral
from distill.tables.table import Table, require_size

# The header is sought cell by cell in Python, so only among the first rows.
_HEAD_ROWS = 400  # Besides comments: enough for the data to outnumber any preamble.
_HEAD_CELLS, _FEWEST_HEAD_ROWS = 50_000, 10  # A wide table needs only a few rows.
_MOST_ROWS, _MOST_CELLS = 20_000, 1_000_000  # With comments: a second's work.
_FOOTER_ROWS = 30  # More than a screen of notes is more likely a second table.

_SUMMARY = re.compile(
    r"((grand |sub)?totals?|sum|mean|average|avg|median|std|stdev|sd|min|max|count|summe|gesamt):?",
    re.IGNORECASE,
)
_PADDING = " \t\r\n\f\v\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\ufeff"
_JOINT = "\0"  # Between the cells of a row that is tested as one text. No text file has it.
_MARK = f"^({'|'.join(looks.COMMENT_MARKS)})"
_MISSING_FIRST = f"^({'|'.join(map(re.escape, MISSING))})({_JOINT}|$)"


class Block(NamedTuple):
    """Consecutive rows: where each is in the file, and its list of cells."""

    numbers: NDArray[np.int64]
    cells: pa.ListArray

    def trimmed(self) -> "Block":
        cells = pc.utf8_trim(self.cells.values, _PADDING)
        return Block(self.numbers, pa.ListArray.from_arrays(self.cells.offsets, cells))

    def joined(self) -> pa.StringArray:
        """Each row as one text, up to its last cell that is not empty."""
        return pc.utf8_rtrim(pc.binary_join(self.cells, _JOINT), _JOINT)

    def rows(self, chosen: NDArray[np.bool_]) -> Iterator[Row]:
        for index in np.flatnonzero(chosen):
            require_size(1, len(self.cells[index]))
            yield Row(int(self.numbers[index]), self.cells[index].as_py())


def gather(blocks: Iterator[Block], unit: str, *, spaced: bool = False) -> Table:
    ahead, blocks = itertools.tee(map(Block.trimmed, blocks))
    layout = find_layout(_head(ahead), unit, spaced=spaced)
    del ahead  # It would keep every block in memory.
    chunks: list[list[pa.Array]] = [[] for _ in range(layout.width)]
    numbers, blanks, commented_out = [], [], 0
    odd: list[Row] = []  # Rows of another width, which must turn out to be a footer.
    for block in blocks:
        blank, live, fits, comment = _classified(block, layout)
        blanks.append(block.numbers[blank])
        commented_out += int((comment & fits).sum())
        odd += itertools.islice(block.rows(live & ~fits), _FOOTER_ROWS + 1)
        if len(odd) > _FOOTER_ROWS:
            raise _ragged(odd[0], layout, unit)
        numbers.append(block.numbers[live & fits])
        require_size(sum(map(len, numbers)), layout.width)
        cells, starts = block.cells.values, block.cells.offsets.to_numpy()[:-1][live & fits]
        empty = np.append(pc.binary_length(cells).to_numpy() == 0, True)
        ends = block.cells.offsets.to_numpy()[1:][live & fits]
        for position, column in enumerate(chunks):
            at = np.where(starts + position < ends, starts + position, -1)
            column.append(cells.take(pa.array(at, mask=empty[at])))

    rows, gaps = np.concatenate(numbers), np.concatenate(blanks)
    columns = [pa.chunked_array(column, pa.string()) for column in chunks]
    footer = _footer(columns, rows, layout)
    count = len(rows) - len(footer)
    for row in odd:
        if not (count and row.number > rows[count - 1] and _is_note(row, layout, columns)):
            raise _ragged(row, layout, unit)
    if not count:
        raise InvalidInput("has no rows of data")
    table = Table(layout.header, [column[:count] for column in columns], rows[:count], unit)
    table.warnings, table.units = layout.warnings, layout.units
    if footer := sorted(footer + odd):
        start = f"{unit} {footer[0].number}: {brief(' '.join(filter(None, footer[0].cells)))}"
        table.warn(f"left out a footer of {counted(len(footer), unit)}, from {start}")
    if commented_out:
        table.warn(f"left out {counted(commented_out, 'commented-out row')}")
    # With one column, a blank row under the header may be a missing value.
    first = 0 if layout.width == 1 and layout.header else rows[0]
    table.blank_rows = int(((gaps > first) & (gaps < table.rows[-1])).sum())
    return table


def _head(blocks: Iterator[Block]) -> list[Row]:
    """The first rows that are not blank."""
    head, plain, cells = [], 0, 0
    filled = (row for block in blocks for row in block.rows(~_matches(block.joined(), "^$")))
    for row in itertools.islice(filled, _MOST_ROWS):
        head.append(row)
        plain, cells = plain + (not looks.is_comment(row.cells)), cells + len(row.cells)
        wanted = _HEAD_ROWS if cells < _HEAD_CELLS else _FEWEST_HEAD_ROWS
        if plain >= wanted or cells >= _MOST_CELLS:
            break
    return head


def _classified(block: Block, layout: Layout) -> tuple[NDArray[np.bool_], ...]:
    """Which rows below the header are blank, hold content, have its width, and are comments."""
    text, below = block.joined(), block.numbers >= layout.start
    blank = below & (pc.binary_length(text).to_numpy() == 0)
    fits = block.cells.value_lengths().to_numpy() >= layout.width - layout.optional
    fits &= pc.count_substring(text, _JOINT).to_numpy() < layout.width
    comment = below & _matches(text, _MARK) & ~_matches(text, _MISSING_FIRST)
    if 0 not in layout.numeric:  # Among words, "#12" and "#ff0000" are values.
        comment &= _matches(text, f"{_MARK}+([ {_JOINT}]|$)") | ~fits
    live = below & ~blank & ~comment
    if layout.numeric and not all(map(is_numeral, filter(None, layout.header or []))):
        again = pc.equal(text, _JOINT.join(layout.header or []).rstrip(_JOINT))
        live &= ~(fits & np.asarray(again))  # The header, in files joined end to end.
    return blank, live, fits, comment


def _footer(columns: list[pa.ChunkedArray], rows: NDArray[np.int64], layout: Layout) -> list[Row]:
    last = [column[-_FOOTER_ROWS:].fill_null("").to_pylist() for column in columns]
    tail = list(map(Row, rows[-_FOOTER_ROWS:].tolist(), map(list, zip(*last, strict=True))))
    return list(itertools.takewhile(lambda row: _is_note(row, layout, columns), tail[:0:-1]))


def _is_note(row: Row, layout: Layout, columns: list[pa.ChunkedArray]) -> bool:
    """Whether `row`, at the end of the file, is a note or a summary. In doubt, it is data."""
    cells, known = row.cells, looks.known(row.cells)
    if not known or not layout.numeric or looks.is_value(known[0]):
        return False
    label, position = known[0], cells.index(known[0])
    if position < layout.width and (pc.sum(pc.equal(columns[position], label)).as_py() or 0) > 1:
        return False  # One of the column's levels.
    if _SUMMARY.fullmatch(label):
        return True
    if position in layout.numeric:
        prose = " " in label or label.endswith(":") or len(cells) != layout.width
        numbers = sum(map(is_numeral, known))
        return not numbers or (prose and numbers <= len(known) / 2)
    among_numbers = looks.known(cells[i] for i in layout.numeric if i < len(cells))
    return not any(map(looks.is_value, among_numbers)) and bool(among_numbers or len(known) == 1)


def _ragged(row: Row, layout: Layout, unit: str) -> InvalidInput:
    other = "the header has" if layout.header else "the other rows have"
    return InvalidInput(
        f"rows are ragged: {unit} {row.number} has {counted(len(row.cells), 'value')}, but {other} "
        f"{layout.width}: {brief(row.cells)}; correct the {unit}, start it with # if it is a "
        "comment, or give `skip_rows` if the table starts further down"
    )


def _matches(text: pa.StringArray, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(text, pattern))
