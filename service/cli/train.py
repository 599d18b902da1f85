"""`gp-distill train`: distil a file here, with no server."""

import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from rich import progress as bars
from rich.console import Console

import distill
from distill.errors import DistillWarning, InvalidInput
from distill.job import Progress, prepare
from distill.options import Options
from service.cli.arguments import Commands, command, flag
from service.documents import parse_json
from service.jobs.submission import TableChoices


def train(file: str, output: Path, bounds: str | None, **flags: Any) -> None:
    """Distil a table or a GP spec into a model file, and report its fidelity."""
    given = {name: value for name, value in flags.items() if value is not None}
    choices = {name: given.pop(name) for name in TableChoices.model_fields if name in given}
    options = {name: _value(text) for name, text in given.items()}
    checked = Options.parse(options, "options")
    box = bounds and parse_json(os.fsencode(bounds), "--bounds")
    _require_writable(output, Path(file))
    source = TableChoices.parse(choices, "").read(_content(file), file)
    prepare(source, bounds=box, options=checked)  # Before torch takes seconds to load.
    with warnings.catch_warnings(), _progress_bar() as report:
        warnings.simplefilter("ignore", DistillWarning)  # The report lists them.
        model = distill.train(source, bounds=box, progress=report, **options)
    model.save(output)
    print(f"{model.fidelity}\n\nSaved {output}")


def add_commands(commands: Commands) -> None:
    parser = command(commands, train)
    parser.add_argument("file", metavar="FILE", help="a table, or a GP spec as JSON")
    parser.add_argument(
        "-o", "--output", metavar="MODEL", type=Path, required=True, help="the file to write"
    )
    parser.add_argument("--bounds", metavar="JSON", help="such as '{\"load\": [0, 5]}'")
    table = parser.add_argument_group("reading a table")
    for name, field in TableChoices.model_fields.items():
        repeatable = name in TableChoices.REPEATABLE
        table.add_argument(
            flag(name),
            action="append" if repeatable else "store",
            metavar="TEXT",
            help=f"{field.description}{' Repeatable.' * repeatable}",
        )
    options = parser.add_argument_group("distilling")
    for name, field in Options.model_fields.items():
        words = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        default = "" if field.default is None else f" Default: {field.default}."
        options.add_argument(
            flag(name),
            metavar="|".join(str(word).lower() for word in words) or "VALUE",
            help=f"{field.description or ''}{default}".replace("%", "%%"),
        )


def _value(text: str) -> Any:
    """An option is spelled as in JSON, but a word needs no quotes."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _content(file: str) -> bytes:
    from distill.tables.formats import content_of
    from distill.tables.table import refusals_of

    with refusals_of(file):
        return content_of(file)


def _require_writable(output: Path, source: Path) -> None:
    """Found out now, and not after the training."""
    if output.is_dir() or not output.parent.is_dir() or not os.access(output.parent, os.W_OK):
        raise InvalidInput(f"--output: {output} is not a file in a folder that can be written to")
    if output.exists() and source.exists() and output.samefile(source):
        raise InvalidInput(f"--output: {output} is the input, which would be overwritten")


@contextmanager
def _progress_bar() -> Iterator[Callable[[Progress], None]]:
    """A bar on a terminal, and elsewhere a line for each stage."""
    console = Console(stderr=True)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.fields[kl]}"),
    )
    with bars.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("starting", total=1, kl="")

        def report(step: Progress) -> None:
            if bar.disable and step.stage != bar.tasks[0].description:
                print(f"{step.fraction:4.0%} {step.stage}", file=sys.stderr)
            kl = "" if step.kl is None else f"KL {step.kl:.3g}"
            bar.update(task, description=step.stage, completed=step.fraction, kl=kl)

        yield report
