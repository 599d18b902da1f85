"""Builds a table from rows of text cells, leaving out what stands around and between the data."""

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
from distill.tables import cell_kinds
from distill.tables.footer import MAX_FOOTER_ROWS, find_footer, is_footer_row
from distill.tables.layout import Layout, Row, find_layout
from distill.tables.numerals import MISSING, is_numeral
from distill.tables.table import NoRows, Table, require_size

# The header is sought cell by cell in Python, and so only among the first rows.
_HEAD_ROWS = 400  # In this many rows, comments aside, the data outnumbers any preamble.
_WIDE_HEAD_CELLS = 50_000  # A head with this many cells is of a wide table, which needs fewer rows.
_WIDE_HEAD_ROWS = 10
# With comments, the head stops at either of these sizes, which take about a second to search.
_MAX_HEAD_ROWS = 20_000
_MAX_HEAD_CELLS = 1_000_000

_PADDING = " \t\r\n\f\v\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\ufeff"
_SEPARATOR = "\0"  # This joins a row's cells to test them as one string. No text file holds it.
_STARTS_AS_COMMENT = f"^({'|'.join(cell_kinds.COMMENT_MARKS)})"
_STARTS_AS_MISSING = f"^({'|'.join(map(re.escape, MISSING))})({_SEPARATOR}|$)"


class Block(NamedTuple):
    """A block of consecutive rows: each one's number in the file, and its list of cells."""

    numbers: NDArray[np.int64]
    cells: pa.ListArray

    def trimmed(self) -> "Block":
        """Return the block without the white space around each cell."""
        cells = pc.utf8_trim(self.cells.values, _PADDING)
        return Block(self.numbers, pa.ListArray.from_arrays(self.cells.offsets, cells))

    def joined(self) -> pa.StringArray:
        """Return each row as one string, up to its last cell that is not empty."""
        return pc.utf8_rtrim(pc.binary_join(self.cells, _SEPARATOR), _SEPARATOR)

    def rows(self, chosen: NDArray[np.bool_]) -> Iterator[Row]:
        """Yield the `chosen` rows as Python lists."""
        for index in np.flatnonzero(chosen):
            require_size(1, len(self.cells[index]))
            yield Row(int(self.numbers[index]), self.cells[index].as_py())

    def columns(self, chosen: NDArray[np.bool_], width: int) -> Iterator[pa.Array]:
        """Yield the first `width` columns of the `chosen` rows, with null for an empty cell."""
        cells = self.cells.values
        offsets = self.cells.offsets.to_numpy()
        starts, ends = offsets[:-1][chosen], offsets[1:][chosen]
        # The index -1 stands for a cell past the end of a short row, and finds the appended True.
        is_empty = np.append(pc.binary_length(cells).to_numpy() == 0, True)
        for position in range(width):
            indices = np.where(starts + position < ends, starts + position, -1)
            yield cells.take(pa.array(indices, mask=is_empty[indices]))


class _RowKinds(NamedTuple):
    """Masks over the rows of a block. Only rows below the header are blank, content or comments."""

    blank: NDArray[np.bool_]
    content: NDArray[np.bool_]
    comment: NDArray[np.bool_]
    fits_width: NDArray[np.bool_]


def build_table(blocks: Iterator[Block], row_noun: str, *, spaced: bool = False) -> Table:
    """Return the table in `blocks`, without titles, comments, blank rows and its footer.

    Args:
        row_noun: what messages call a row, "line" or "row".
        spaced: whether the cells were split at spaces.
    """
    lookahead, blocks = itertools.tee(map(Block.trimmed, blocks))
    layout = find_layout(_head(lookahead), row_noun, spaced=spaced)
    del lookahead  # It would keep every block in memory.
    chunks: list[list[pa.Array]] = [[] for _ in range(layout.width)]
    data_numbers, blank_numbers = [], []
    commented_out = 0
    ragged: list[Row] = []  # Rows of another width are refused, unless they are in the footer.
    for block in blocks:
        kinds = _classify_rows(block, layout)
        blank_numbers.append(block.numbers[kinds.blank])
        commented_out += int((kinds.comment & kinds.fits_width).sum())
        ragged += itertools.islice(
            block.rows(kinds.content & ~kinds.fits_width), MAX_FOOTER_ROWS + 1
        )
        if len(ragged) > MAX_FOOTER_ROWS:
            raise _ragged_row_error(ragged[0], layout, row_noun)
        is_data = kinds.content & kinds.fits_width
        data_numbers.append(block.numbers[is_data])
        require_size(sum(map(len, data_numbers)), layout.width)
        for column, chunk in zip(chunks, block.columns(is_data, layout.width), strict=True):
            column.append(chunk)

    rows = np.concatenate(data_numbers)
    columns = [pa.chunked_array(column, pa.string()) for column in chunks]
    footer = find_footer(columns, rows, layout)
    count = len(rows) - len(footer)
    for row in ragged:
        if not (count and row.number > rows[count - 1] and is_footer_row(row, layout, columns)):
            raise _ragged_row_error(row, layout, row_noun)
    if not count:
        raise NoRows
    table = Table(
        header=layout.header,
        columns=[column[:count] for column in columns],
        rows=rows[:count],
        row_noun=row_noun,
        units=layout.units,
        warnings=layout.warnings,
    )
    if footer := sorted(footer + ragged):
        start = f"{row_noun} {footer[0].number}: {brief(' '.join(filter(None, footer[0].cells)))}"
        table.warn(f"left out a footer of {counted(len(footer), row_noun)}, from {start}")
    if commented_out:
        table.warn(f"left out {counted(commented_out, 'commented-out row')}")
    # With one column, a blank row under the header may be a missing value.
    first = 0 if layout.width == 1 and layout.header else rows[0]
    blanks = np.concatenate(blank_numbers)
    table.blank_rows = int(((blanks > first) & (blanks < table.rows[-1])).sum())
    return table


def _head(blocks: Iterator[Block]) -> list[Row]:
    """Return the first rows that are not blank, among which the header is sought."""
    head = []
    uncommented_rows = cell_count = 0
    non_blank = (row for block in blocks for row in block.rows(~_matches(block.joined(), "^$")))
    for row in itertools.islice(non_blank, _MAX_HEAD_ROWS):
        head.append(row)
        cell_count += len(row.cells)
        if not cell_kinds.is_comment(row.cells):
            uncommented_rows += 1
        wanted = _HEAD_ROWS if cell_count < _WIDE_HEAD_CELLS else _WIDE_HEAD_ROWS
        if uncommented_rows >= wanted or cell_count >= _MAX_HEAD_CELLS:
            break
    return head


def _classify_rows(block: Block, layout: Layout) -> _RowKinds:
    text = block.joined()
    below = block.numbers >= layout.start
    blank = below & (pc.binary_length(text).to_numpy() == 0)
    fits = block.cells.value_lengths().to_numpy() >= layout.width - layout.optional
    fits &= pc.count_substring(text, _SEPARATOR).to_numpy() < layout.width
    comment = below & _matches(text, _STARTS_AS_COMMENT) & ~_matches(text, _STARTS_AS_MISSING)
    if 0 not in layout.numeric:  # In a column of text, "#12" and "#ff0000" are values.
        comment &= _matches(text, f"{_STARTS_AS_COMMENT}+([ {_SEPARATOR}]|$)") | ~fits
    content = below & ~blank & ~comment
    if layout.numeric and not all(map(is_numeral, filter(None, layout.header or []))):
        # Files that were joined end to end repeat their header.
        is_header = pc.equal(text, _SEPARATOR.join(layout.header or []).rstrip(_SEPARATOR))
        content &= ~(fits & np.asarray(is_header))
    return _RowKinds(blank=blank, content=content, comment=comment, fits_width=fits)


def _ragged_row_error(row: Row, layout: Layout, row_noun: str) -> InvalidInput:
    other = "the header has" if layout.header else "the other rows have"
    values = counted(len(row.cells), "value")
    return InvalidInput(
        f"rows are ragged: {row_noun} {row.number} has {values}, but {other} {layout.width}: "
        f"{brief(row.cells)}; correct the {row_noun}, start it with # if it is a "
        "comment, or give `skip_rows` if the table starts further down"
    )


def _matches(text: pa.StringArray, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(text, pattern))
