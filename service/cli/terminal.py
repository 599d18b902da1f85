"""Prints for all commands: results on standard output, and everything else on standard error.

Names and messages come from files and from other users, so control characters are always escaped.
"""

import json
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TypeAlias

from distill.errors import DistillWarning, printable
from service import sheets

Advance: TypeAlias = Callable[[str, float, float | None], None]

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
    sheets.write(sys.stdout, header, rows)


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
