"""Gather rows of text cells into a table, leaving out what is around and between the data."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distill.errors import InvalidInput
from distill.records import brief
from distill.tables.footer import is_footer
from distill.tables.layout import Layout, Row, find_layout
from distill.tables.looks import COMMENT_MARKS, is_comment
from distill.tables.numerals import MISSING, is_numeral
from distill.tables.table import Table, counted, require_size

_HEAD_ROWS = 400
_HEAD_CELLS = 50_000
_MOST_COMMENTS_ABOVE = 20_000
_FOOTER_ROWS = 30
_PADDING = " \t\r\n\f\v\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\ufeff"


class Block(NamedTuple):
    """Consecutive rows: where each is in the file, and its list of cells."""

    numbers: NDArray[np.int64]
    cells: pa.ListArray


def gather(
    blocks: Iterator[Block], unit: str, *, delimiter: str | None = None, spaced: bool = False
) -> Table:
    trimmed = (_Rows(block) for block in blocks)
    seen, head = _head(trimmed)
    layout = find_layout(head, unit, spaced=spaced)
    body = _Body(layout, unit)
    for rows in itertools.chain(seen, trimmed):
        body.add(rows)
    return body.table(delimiter)


class _Rows:
    """A block with its cells trimmed and laid end to end."""

    def __init__(self, block: Block) -> None:
        self.numbers = block.numbers
        self.cells = pc.utf8_trim(block.cells.flatten(), _PADDING)
        self.lengths = block.cells.value_lengths().to_numpy()
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.empty = pc.binary_length(self.cells).to_numpy() == 0
        self._filled_before = np.concatenate([[0], np.cumsum(~self.empty)])

    def filled(self, first: int = 0) -> NDArray[np.bool_]:
        """Which rows have anything from their cell `first` on."""
        ends = self.starts + self.lengths
        return np.asarray(
            self._filled_before[ends] > self._filled_before[np.minimum(self.starts + first, ends)]
        )

    def column(self, position: int, chosen: NDArray[np.bool_]) -> pa.Array:
        indices = self.starts[chosen] + position
        return self.cells.take(pa.array(indices, mask=self.empty[indices]))

    def row(self, index: int) -> Row:
        cells = self.cells.slice(self.starts[index], self.lengths[index])
        return Row(int(self.numbers[index]), cells.to_pylist())


def _head(blocks: Iterator[_Rows]) -> tuple[list[_Rows], list[Row]]:
    """The first rows that are not blank, and the blocks that were taken to find them."""
    seen, head = [], list[Row]()
    plain = cells = 0
    for rows in blocks:
        filled = np.flatnonzero(rows.filled()).tolist()
        seen += [rows] if filled else []
        for index in filled:
            require_size(1, rows.lengths[index])
            head.append(rows.row(index))
            plain += not is_comment(head[-1].cells)
            cells += len(head[-1].cells)
            enough = plain >= _HEAD_ROWS or (cells >= _HEAD_CELLS and plain >= 10)
            if enough or len(head) >= _MOST_COMMENTS_ABOVE or cells >= 20 * _HEAD_CELLS:
                return seen, head
    return seen, head


class _Body:
    """The rows below the header. Those of another width must turn out to be a footer."""

    def __init__(self, layout: Layout, unit: str) -> None:
        self._layout, self._unit = layout, unit
        self._columns: list[list[pa.Array]] = [[] for _ in range(layout.width)]
        self._numbers = [np.zeros(0, np.int64)]
        self._blanks = [np.zeros(0, np.int64)]
        self._odd: list[Row] = []
        self._count = self._commented_out = 0

    def add(self, rows: _Rows) -> None:
        width = self._layout.width
        below = rows.numbers >= self._layout.start
        live = below & rows.filled()
        self._blanks.append(rows.numbers[below & ~live])
        fits = (rows.lengths >= width) & ~rows.filled(width)
        comments = self._comments(rows, live, fits)
        self._commented_out += int((comments & fits).sum())
        live &= ~comments
        live[live & fits] = ~self._repeats_header(rows, live & fits)
        for index in np.flatnonzero(live & ~fits).tolist():
            self._odd.append(rows.row(index))
            if len(self._odd) > _FOOTER_ROWS:
                raise self._ragged(self._odd[0])
        live &= fits
        self._count += int(live.sum())
        require_size(self._count, width)
        self._numbers.append(rows.numbers[live])
        for position, chunks in enumerate(self._columns):
            chunks.append(rows.column(position, live))

    def table(self, delimiter: str | None) -> Table:
        numbers = np.concatenate(self._numbers)
        columns = [pa.chunked_array(chunks, pa.string()) for chunks in self._columns]
        last = [[cell or "" for cell in column[-_FOOTER_ROWS:].to_pylist()] for column in columns]
        cells = map(list, zip(*last, strict=True))
        tail = list(map(Row, numbers[-_FOOTER_ROWS:].tolist(), cells))
        footer = list(
            itertools.takewhile(
                lambda row: is_footer(row.cells, self._layout, columns), tail[:0:-1]
            )
        )
        count = len(numbers) - len(footer)
        for row in self._odd:
            below = count and row.number > numbers[count - 1]
            if not (below and is_footer(row.cells, self._layout, columns)):
                raise self._ragged(row)
        if not count:
            raise InvalidInput("has no rows of data")
        warnings = list(self._layout.warnings)
        if footer := sorted(footer + self._odd):
            text = " ".join(filter(None, footer[0].cells))
            warnings.append(
                f"left out a footer of {counted(len(footer), self._unit)}, from {self._unit} "
                f"{footer[0].number}: {brief(text)}"
            )
        if self._commented_out:
            warnings.append(f"left out {counted(self._commented_out, 'commented-out row')}")
        blanks = np.concatenate(self._blanks)
        # With one column, a blank row under the header may be a missing value.
        first = 0 if self._layout.width == 1 and self._layout.header else numbers[0]
        return Table(
            self._layout.header,
            [column[:count] for column in columns],
            numbers[:count],
            self._unit,
            delimiter,
            blank_rows=int(((blanks > first) & (blanks < numbers[count - 1])).sum()),
            warnings=warnings,
        )

    def _comments(
        self, rows: _Rows, live: NDArray[np.bool_], fits: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        first = rows.column(0, live).fill_null("")
        marks = "|".join(COMMENT_MARKS)
        marked, apart = np.zeros_like(live), np.zeros_like(live)
        marked[live] = pc.and_not(
            pc.match_substring_regex(first, f"^({marks})"), pc.is_in(first, pa.array(MISSING))
        )
        if 0 in self._layout.numeric or not marked.any():
            return marked
        # Among words, "#12" and "#ff0000" are values.
        apart[live] = pc.match_substring_regex(first, f"^({marks})+( |$)")
        return marked & (apart | ~fits)

    def _repeats_header(self, rows: _Rows, chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Which of the `chosen` rows are the header again, as in files joined end to end."""
        header = self._layout.header or []
        wordy = any(name and not is_numeral(name) for name in header) and self._layout.numeric
        same = np.full(chosen.sum(), bool(wordy))
        for position, name in enumerate(header):
            if same.any():
                same &= np.asarray(pc.equal(rows.column(position, chosen).fill_null(""), name))
        return same

    def _ragged(self, row: Row) -> InvalidInput:
        other = "the header has" if self._layout.header else "the other rows have"
        return InvalidInput(
            f"rows are ragged: {self._unit} {row.number} has {counted(len(row.cells), 'value')}, "
            f"but {other} {self._layout.width}: {brief(row.cells)}; correct the {self._unit}, or "
            "start it with # if it is a comment"
        )
