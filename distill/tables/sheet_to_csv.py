"""A script: a workbook on standard input, one of its sheets as CSV on standard output.

It runs in a process of its own, with bounded memory, because the reader allocates a sheet's whole
rectangle at once and aborts when it cannot: two cells in far corners are enough. The first line of
the output is JSON that names the sheets. To start quickly it imports nothing of `distill`.
"""

import contextlib
import csv
import io
import itertools
import json
import sys
from collections.abc import Iterator
from typing import Any

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

_SAMPLE_ROWS = 1_000


def main(wanted: str | None, memory: int, cells: int) -> None:
    with contextlib.suppress(ImportError, ValueError, OSError):  # Not every system has the limit.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    book = CalamineWorkbook.from_filelike(io.BytesIO(sys.stdin.buffer.read()))
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    report: dict[str, Any] = {"sheets": [sheet.name for sheet in sheets], "tables": []}
    if wanted is None:
        visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        sheet, report["tables"] = _first_table(book, visible)
    else:
        named = [name for name in report["sheets"] if name.casefold() == wanted.casefold()]
        sheet = book.get_sheet_by_name(named[0]) if named else None
    if sheet is not None:
        report |= {"sheet": sheet.name, "rows": sheet.height, "columns": sheet.width}
    with io.TextIOWrapper(sys.stdout.buffer, "utf-8", "replace", newline="") as output:
        print(json.dumps(report), file=output)
        if sheet is not None and 0 < sheet.height * sheet.width <= cells:
            csv.writer(output, lineterminator="\n").writerows(_rows(sheet))


def _first_table(
    book: CalamineWorkbook, names: list[str]
) -> tuple[CalamineSheet | None, list[str]]:
    """The first sheet that is not a cover or notes, and the names of all that hold numbers."""
    if len(names) < 2:
        return book.get_sheet_by_name(names[0]) if names else None, names
    numbers = {name: _count_numbers(book.get_sheet_by_name(name)) for name in names}
    first = next(name for name in names if 4 * numbers[name] >= max(numbers.values()))
    return book.get_sheet_by_name(first), [name for name in names if numbers[name] > 1]


def _count_numbers(sheet: CalamineSheet) -> int:
    rows = itertools.islice(sheet.iter_rows(), _SAMPLE_ROWS) if sheet.height else ()
    return sum(str(cell).lstrip("-")[:1].isdigit() for row in rows for cell in row)


def _rows(sheet: CalamineSheet) -> Iterator[list[str]]:
    """One row a line. A cell that is merged down several rows is repeated in each."""
    left = sheet.start[1] if sheet.start else 0
    merged: dict[int, list[tuple[int, int]]] = {}
    for (top, column), (bottom, right) in sheet.merged_cell_ranges or ():
        if column == right and 0 <= column - left < sheet.width:
            merged.setdefault(top, []).append((column - left, bottom))
    carried: dict[int, tuple[str, int]] = {}
    for number, row in enumerate(sheet.iter_rows()):
        cells = [_text(cell) for cell in row]
        carried |= {column: (cells[column], bottom) for column, bottom in merged.get(number, ())}
        for column, (text, bottom) in carried.items():
            if number <= bottom:
                cells[column] = text
        yield cells


def _text(cell: object) -> str:
    if isinstance(cell, float):
        # A fourth decimal keeps 1.234 from being taken for a thousand and more.
        text = repr(cell).removesuffix(".0")
        return text + "0" if text[-4:-3] == "." and "e" not in text else text
    return " ".join(str(cell).splitlines())


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
