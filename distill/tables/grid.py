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
from distill.records import brief
from distill.tables.footer import FOOTER_ROWS, footer_of
from distill.tables.layout import Layout, Row, find_layout
from distill.tables.looks import COMMENT_MARKS, is_comment
from distill.tables.numerals import MISSING, is_numeral
from distill.tables.table import Table, counted, require_size

# The header is sought cell by cell in Python, so only among the first rows.
_HEAD_ROWS = 400  # Besides comments: enough for the data to outnumber any preamble.
_HEAD_CELLS, _FEWEST_HEAD_ROWS = 50_000, 10  # A wide table needs only a few rows.
_MOST_ROWS, _MOST_CELLS = 20_000, 1_000_000  # With comments: a second's work.

_PADDING = " \t\r\n\f\v\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\ufeff"
_JOINT = "\0"  # Between the cells of a row that is tested as one text. No text file has it.
_MARK = f"^({'|'.join(COMMENT_MARKS)})"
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
        odd += itertools.islice(block.rows(live & ~fits), FOOTER_ROWS + 1)
        if len(odd) > FOOTER_ROWS:
            raise layout.ragged(odd[0], unit)
        numbers.append(block.numbers[live & fits])
        require_size(sum(map(len, numbers)), layout.width)
        cells, starts = block.cells.values, block.cells.offsets.to_numpy()[:-1][live & fits]
        empty = pc.binary_length(cells).to_numpy() == 0
        for position, column in enumerate(chunks):
            column.append(cells.take(pa.array(starts + position, mask=empty[starts + position])))

    rows, gaps = np.concatenate(numbers), np.concatenate(blanks)
    columns = [pa.chunked_array(column, pa.string()) for column in chunks]
    footer = footer_of(columns, rows, odd, layout, unit)
    count = len(rows) + len(odd) - len(footer)
    if not count:
        raise InvalidInput("has no rows of data")
    table = Table(layout.header, [column[:count] for column in columns], rows[:count], unit)
    table.warnings += layout.warnings
    if footer:
        table.warnings.append(
            f"left out a footer of {counted(len(footer), unit)}, from {unit} {footer[0].number}: "
            f"{brief(' '.join(filter(None, footer[0].cells)))}"
        )
    if commented_out:
        table.warnings.append(f"left out {counted(commented_out, 'commented-out row')}")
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
        plain, cells = plain + (not is_comment(row.cells)), cells + len(row.cells)
        wanted = _HEAD_ROWS if cells < _HEAD_CELLS else _FEWEST_HEAD_ROWS
        if plain >= wanted or cells >= _MOST_CELLS:
            break
    return head


def _classified(block: Block, layout: Layout) -> tuple[NDArray[np.bool_], ...]:
    """Which rows below the header are blank, hold content, have its width, and are comments."""
    text, below = block.joined(), block.numbers >= layout.start
    blank = below & _matches(text, "^$")
    fits = block.cells.value_lengths().to_numpy() >= layout.width
    fits &= pc.count_substring(text, _JOINT).to_numpy() < layout.width
    comment = below & _matches(text, _MARK) & ~_matches(text, _MISSING_FIRST)
    if 0 not in layout.numeric:  # Among words, "#12" and "#ff0000" are values.
        comment &= _matches(text, f"{_MARK}+([ {_JOINT}]|$)") | ~fits
    live = below & ~blank & ~comment
    if layout.numeric and not all(map(is_numeral, filter(None, layout.header or []))):
        again = pc.equal(text, _JOINT.join(layout.header or []).rstrip(_JOINT))
        live &= ~(fits & np.asarray(again))  # The header, in files joined end to end.
    return blank, live, fits, comment


def _matches(text: pa.StringArray, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(text, pattern))
