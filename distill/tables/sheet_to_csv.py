"""A script: a workbook on standard input, one of its sheets as CSV on standard output.

It runs in a process of its own, with bounded memory, because the reader allocates a sheet's whole
rectangle at once and aborts when it cannot: two cells in far corners are enough. The last line of
the output is a report in JSON. To start quickly it imports nothing of `distill`.
"""

import contextlib
import csv
import io
import itertools
import sys
from collections.abc import Iterator
from typing import Any

import orjson
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

_SAMPLE_ROWS = 1_000  # Enough to tell a table from a cover.
_SHARE = 1 / 4  # A sheet with less than this of the fullest one's numbers is a cover or notes.


def main(wanted: str | None, memory: int, cells: int, size: int) -> None:
    with contextlib.suppress(ImportError, ValueError, OSError):  # Not every system has the limit.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    book = CalamineWorkbook.from_filelike(io.BytesIO(sys.stdin.buffer.read()))
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    shown = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    fitting = shown if wanted is None else [n for n in names if n.casefold() == wanted.casefold()]
    fractions: dict[str, int] = {}  # By column, the last row that has a number with a point.
    report: dict[str, Any] = {"sheets": names, "others": [], "fractions": fractions}
    if len(fitting) > 1:
        numbers = {name: _count_numbers(book.get_sheet_by_name(name)) for name in fitting}
        fitting = [name for name in fitting if numbers[name] >= _SHARE * max(numbers.values())]
        report["others"] = [name for name in numbers if numbers[name] > 1 and name != fitting[0]]
    with io.TextIOWrapper(sys.stdout.buffer, "utf-8", "replace", newline="") as output:
        if fitting:
            sheet = book.get_sheet_by_name(fitting[0])
            report |= {"sheet": sheet.name, "rows": sheet.height, "columns": sheet.width}
            writer = csv.writer(output, lineterminator="\n")
            rows = _rows(sheet) if 0 < sheet.height * sheet.width <= cells else iter(())
            for number, row in enumerate(rows, 1):
                pointed = (i for i, cell in enumerate(row) if type(cell) is float and cell % 1)
                fractions |= dict.fromkeys(map(str, pointed), number)
                texts = list(map(_text, row))
                writer.writerow(texts)
                if (size := size - len(",".join(texts).encode(errors="replace"))) < 0:
                    break  # Text that is stored once can stand in every cell.
        print(orjson.dumps(report).decode(), file=output)


def _count_numbers(sheet: CalamineSheet) -> int:
    rows = itertools.islice(sheet.iter_rows(), _SAMPLE_ROWS) if sheet.height else ()
    return sum(str(cell).lstrip("-")[:1].isdigit() for row in rows for cell in row)


def _rows(sheet: CalamineSheet) -> Iterator[list[Any]]:
    """A cell that is merged down several rows is repeated in each."""
    left = sheet.start[1] if sheet.start else 0
    merged: dict[int, list[tuple[int, int]]] = {}
    for (top, column), (bottom, right) in sheet.merged_cell_ranges or ():
        if column == right and 0 <= column - left < sheet.width:
            merged.setdefault(top, []).append((column - left, bottom))
    carried: dict[int, tuple[Any, int]] = {}
    for number, row in enumerate(sheet.iter_rows()):
        carried |= {column: (row[column], bottom) for column, bottom in merged.get(number, ())}
        for column, (cell, bottom) in carried.items():
            if number <= bottom:
                row[column] = cell
        yield row


def _text(cell: object) -> str:
    """On one line, so that lines count the sheet's rows."""
    text = " ".join(str(cell).splitlines())
    return text.removesuffix(".0") if type(cell) is float else text


if __name__ == "__main__":
    main(*orjson.loads(sys.argv[1]))
