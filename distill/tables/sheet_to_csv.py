"""A script that reads a workbook from standard input, and writes one of its sheets as CSV.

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

_SAMPLE_ROWS = 1_000  # This many rows are enough to tell a table from a cover sheet.
# A sheet with less than this share of the fullest sheet's numbers is a cover or holds notes.
_MIN_SHARE = 1 / 4


def main(wanted: str | None, memory: int, cells: int, size: int) -> None:
    """Write the sheet named `wanted`, or else the first visible one that holds a table.

    Args:
        memory: the limit on this process's memory, in bytes.
        cells: a sheet with more cells is only described in the report, and not written.
        size: writing stops after this many bytes, and the caller then refuses the sheet.
    """
    with contextlib.suppress(ImportError, ValueError, OSError):  # Not every system has the limit.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    book = CalamineWorkbook.from_filelike(io.BytesIO(sys.stdin.buffer.read()))
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    candidates = (
        visible if wanted is None else [n for n in names if n.casefold() == wanted.casefold()]
    )
    fractions: dict[str, int] = {}  # This has each column's last row with a fractional number.
    report: dict[str, Any] = {"sheets": names, "others": [], "fractions": fractions}
    if len(candidates) > 1:
        numbers = {name: _count_numbers(book.get_sheet_by_name(name)) for name in candidates}
        candidates = [
            name for name in candidates if numbers[name] >= _MIN_SHARE * max(numbers.values())
        ]
        report["others"] = [name for name in numbers if numbers[name] > 1 and name != candidates[0]]
    with io.TextIOWrapper(sys.stdout.buffer, "utf-8", "replace", newline="") as output:
        if candidates:
            sheet = book.get_sheet_by_name(candidates[0])
            report |= {"sheet": sheet.name, "rows": sheet.height, "columns": sheet.width}
            writer = csv.writer(output, lineterminator="\n")
            rows = _rows(sheet) if 0 < sheet.height * sheet.width <= cells else iter(())
            for number, row in enumerate(rows, 1):
                fractional = (i for i, cell in enumerate(row) if type(cell) is float and cell % 1)
                fractions |= dict.fromkeys(map(str, fractional), number)
                texts = list(map(_text, row))
                writer.writerow(texts)
                if (size := size - len(",".join(texts).encode(errors="replace"))) < 0:
                    break  # A string that is stored once can fill every cell, so size is capped.
        print(orjson.dumps(report).decode(), file=output)


def _count_numbers(sheet: CalamineSheet) -> int:
    """Count the cells in the sheet's first rows that start like a number."""
    rows = itertools.islice(sheet.iter_rows(), _SAMPLE_ROWS) if sheet.height else ()
    return sum(str(cell).lstrip("-")[:1].isdigit() for row in rows for cell in row)


def _rows(sheet: CalamineSheet) -> Iterator[list[Any]]:
    """Yield the sheet's rows. A cell that is merged down several rows is repeated in each."""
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
    """Return a cell as text on one line, so that the CSV's line numbers are the row numbers."""
    text = " ".join(str(cell).splitlines())
    return text.removesuffix(".0") if type(cell) is float else text


if __name__ == "__main__":
    main(*orjson.loads(sys.argv[1]))
