"""Prints for all commands: results on standard output, and everything else on standard error.

Names and messages come from files and from other users, so control characters are always escaped.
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

# This matches text that a spreadsheet would run as a formula, or turn into a number, a date or a
# boolean.
_NOT_KEPT_AS_TEXT = re.compile(r"\s*(?:[=+\-@']|\.?\d[\d\s.,:/%e+-]*$|(?:true|false)$)", re.I)
# This matches control characters, line separators, and the marks that reverse text direction.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_CALENDAR_DAYS = 700_000  # Python's calendar starts at the year 1, about this long before 1970.
_PROGRESS_PER_LINE = 0.1  # Within one stage, a log gets a line only for this much progress.


def show(text: str) -> None:
    print("\n".join(map(printable, text.split("\n"))))


def show_json(value: Any) -> None:
    # The standard library escapes everything but printable ASCII, which orjson cannot do.
    print(json.dumps(value, indent=2, default=datetime.isoformat))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. No cell is truncated, since it may be an id that is to be copied."""
    lines = [header, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def show_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(as_text, header))
    writer.writerows(rows)


def as_text(cell: object) -> object:
    """Escape a name or a level so that a spreadsheet or a terminal neither runs nor changes it."""
    if not isinstance(cell, str):
        return cell
    if _CONTROLS.search(cell):  # Other invisible characters, such as a joiner, are part of words.
        cell = printable(cell)
    return f"'{cell}" if _NOT_KEPT_AS_TEXT.match(cell) else cell


def as_date(days: float, timespec: str = "auto") -> str:
    """Format days since 1970 in ISO 8601, since spreadsheets count their days from another year."""
    if abs(days) > _CALENDAR_DAYS:
        return f"{days:.10g}"
    moment = datetime.fromisoformat("1970-01-01") + timedelta(days=days)
    return moment.isoformat(timespec=timespec).removesuffix("T00:00:00")


def note(line: str) -> None:
    """Print one line on standard error."""
    print(printable(line), file=sys.stderr)


def warn(message: str) -> None:
    note(f"gp-distill: warning: {message}")


@contextmanager
def showing_warnings() -> Iterator[None]:
    """Print the library's warnings from the block as this command's own, once the block ends."""
    with warnings.catch_warnings(record=True, action="always", category=DistillWarning) as caught:
        yield
    for one in caught:
        warn(str(one.message))


@contextmanager
def progress() -> Iterator[Advance]:
    """Show progress as a bar on a terminal, and as plain lines elsewhere.

    Yields a function that takes the stage, the fraction that is done, and the latest KL.
    """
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
        bar.update(task, description=printable(stage), completed=fraction, kl=_format_kl(kl))

    def write(stage: str, fraction: float, kl: float | None) -> None:
        nonlocal last
        if stage != last[0] or abs(fraction - last[1]) >= _PROGRESS_PER_LINE:
            note(f"{fraction:4.0%} {stage}  {_format_kl(kl)}".rstrip())
            last = stage, fraction

    if console.is_interactive:
        with bar:
            yield draw
    else:
        yield write


def _format_kl(kl: float | None) -> str:
    return "" if kl is None else f"KL {kl:.3g}"
