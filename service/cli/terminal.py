"""All that the commands print: results on standard output, and the rest on standard error.

Names and messages come from files and from other users, so nothing leaves here with a control
character in it.
"""

import csv
import json
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any, TypeAlias

from distill.errors import DistillWarning, printable

Advance: TypeAlias = Callable[[str, float, float | None], None]

# Text that a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NOT_KEPT_AS_TEXT = re.compile(r"\s*(?:[=+\-@']|\.?\d[\d\s.,:/%e+-]*$|(?:true|false)$)", re.I)
# Control characters, line separators, and the marks that reverse the direction of text.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_CALENDAR_DAYS = 700_000  # Python's calendar starts at the year 1, about this long before 1970.
_LINE_EVERY = 0.1  # Of the whole, within one stage, so that a log gets few lines.


def show(text: str) -> None:
    print("\n".join(map(printable, text.split("\n"))))


def show_json(value: Any) -> None:
    # The standard writer escapes all but printable ASCII, which orjson cannot.
    print(json.dumps(value, indent=2, default=datetime.isoformat))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns. A cell is never cut short, since it may be an id to copy."""
    lines = [header, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def show_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(as_text, header))
    writer.writerows(rows)


def as_text(cell: object) -> object:
    """Spell a name or a level so that a spreadsheet or a terminal neither runs nor changes it."""
    if not isinstance(cell, str):
        return cell
    if _CONTROLS.search(cell):  # Other invisible characters, such as a joiner, are part of words.
        cell = printable(cell)
    return f"'{cell}" if _NOT_KEPT_AS_TEXT.match(cell) else cell


def as_date(days: float, timespec: str = "auto") -> str:
    """Spell days since 1970 in ISO 8601, since spreadsheets count their days from another year."""
    if abs(days) > _CALENDAR_DAYS:
        return f"{days:.10g}"
    moment = datetime.fromisoformat("1970-01-01") + timedelta(days=days)
    return moment.isoformat(timespec=timespec).removesuffix("T00:00:00")


def note(line: str) -> None:
    print(printable(line), file=sys.stderr)


def warn(message: str) -> None:
    note(f"gp-distill: warning: {message}")


@contextmanager
def showing_warnings() -> Iterator[None]:
    """The library's, as this command's own."""
    with warnings.catch_warnings(record=True, action="always", category=DistillWarning) as caught:
        yield
    for one in caught:
        warn(str(one.message))


@contextmanager
def progress() -> Iterator[Advance]:
    """A bar on a terminal, and elsewhere plain lines. Takes the stage, the fraction and the KL."""
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.fields[kl]}"),
    )
    bar = bars.Progress(*columns, console=console, transient=True)
    task = bar.add_task("starting", total=1, kl="")
    last = ("", 0.0)

    def draw(stage: str, fraction: float, kl: float | None) -> None:
        bar.update(task, description=printable(stage), completed=fraction, kl=_kl(kl))

    def write(stage: str, fraction: float, kl: float | None) -> None:
        nonlocal last
        if stage != last[0] or abs(fraction - last[1]) >= _LINE_EVERY:
            note(f"{fraction:4.0%} {stage}  {_kl(kl)}".rstrip())
            last = stage, fraction

    if console.is_interactive:
        with bar:
            yield draw
    else:
        yield write


def _kl(kl: float | None) -> str:
    return "" if kl is None else f"KL {kl:.3g}"
