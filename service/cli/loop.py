"""`gp-distill suggest`, `observe`, `rows` and `redistill`, which run an optimisation loop."""

import argparse
from pathlib import Path
from typing import Any, get_args

from distill.errors import InvalidInput
from distill.hosting import HostedModel, Repeats
from service import sheets
from service.cli import terminal
from service.cli.arguments import Commands, add_json, add_reading, command, parse_json_flag
from service.cli.model_argument import ModelArgument, add_model
from service.cli.outputs import require_writable
from service.cli.searching import add_goal, add_search, goal_of, search_of


def suggest(model: str, version: int | None, url: str | None, as_json: bool, **flags: Any) -> None:
    """Suggest which points to measure next, as CSV on standard output."""
    loaded = ModelArgument(model, version, url).load()
    suggestion = loaded.suggest(**goal_of(flags), **search_of(flags, loaded))
    for note in suggestion.warnings:
        terminal.warn(note)
    if as_json:
        arrays = {name: getattr(suggestion, name) for name in ("mean", "variance", "feasibility")}
        lists = {name: one.tolist() for name, one in arrays.items()}
        terminal.show_json({"x": suggestion.x, **lists, "warnings": suggestion.warnings})
        return
    moments = [f"{name}_{part}" for name in loaded.output_names for part in ("mean", "variance")]
    lines = []
    for i, point in enumerate(suggestion.x):
        line = sheets.point_cells(loaded, point.values())
        for mean, variance in zip(
            suggestion.mean[i].tolist(), suggestion.variance[i].tolist(), strict=True
        ):
            line += [mean, variance]
        lines.append([*line, float(suggestion.feasibility[i])])
    terminal.show_csv([*loaded.input_names, *moments, "feasibility"], lines)


def observe(model: str, url: str | None, file: str, output: Path | None, **reading: Any) -> None:
    """Condition a model on the measurements in a table, and close the trials that it names."""
    given = ModelArgument(model, version=None, url=url)
    with terminal.showing_warnings():
        if target := _output_path(given, output, file):
            given.load().observe(file, **reading).save(target)
            return
        with given.client() as client:
            observed = client.observe(model, file, **reading)
    added = f"the rows {observed.ids}" if observed.ids else "no new rows"
    skipped = f" Skipped as repeats: {observed.skipped:,}." if observed.skipped else ""
    terminal.show(f"Version {observed.version} of {model} has {added}.{skipped}")


def rows(as_json: bool, **flags: Any) -> None:
    """List a model's rows with their ids, as CSV on standard output."""
    loaded = ModelArgument(**flags).load()
    show_rows(loaded, loaded.rows(), as_json)


def show_rows(model: HostedModel, found: dict[str, list[Any]], as_json: bool) -> None:
    """Print rows in the form of `Model.rows`."""
    if as_json:
        terminal.show_json(found)
        return
    terminal.show_csv(*sheets.of_rows(model, found))


def redistill(
    model: str, url: str | None, output: Path | None, bounds: str | None, **arguments: Any
) -> None:
    """Distil a model again with all that it has observed, and wait for the result."""
    given = ModelArgument(model, version=None, url=url)
    arguments["bounds"] = parse_json_flag(bounds, "--bounds")
    if isinstance(arguments["log"], list):  # A blank is how a command line spells an empty list.
        arguments["log"] = list(filter(None, arguments["log"]))
    with terminal.showing_warnings():
        if target := _output_path(given, output):
            redistilled = given.load().redistill(**arguments)
            redistilled.save(target)
            terminal.show(str(HostedModel.of(redistilled).verdict))
            return
        with given.client() as client:
            job = client.redistill(model, **arguments).wait()
    terminal.show(f"Version {job.version} of {model} is serving.")


def add_commands(commands: Commands) -> None:
    parser = command(commands, suggest)
    add_model(parser)
    add_goal(parser)
    add_search(parser, "how many points to suggest (default: 1)")
    parser.add_argument("--pending", metavar="FILE", help="a table of points being measured")
    add_json(parser)

    parser = _add_changing_command(commands, observe)
    parser.add_argument("file", metavar="FILE", help="a table whose columns are matched by name")
    for name, about in (("variance", "variance"), ("std", "standard deviation or error")):
        parser.add_argument(
            f"--noise-{name}",
            action="append",
            metavar="COLUMN",
            help=f"the column with each row's noise {about}",
        )
    parser.add_argument(
        "--repeats",
        choices=get_args(Repeats),
        default="skip",
        help="what to do with rows that repeat an earlier table (default: skip)",
    )
    add_reading(parser)

    parser = command(commands, rows)
    add_model(parser)
    add_json(parser)

    parser = _add_changing_command(commands, redistill)
    parser.add_argument(
        "--refit",
        action=argparse.BooleanOptionalAction,
        help="fit the hyperparameters again (default: if they were fitted to a forgotten row)",
    )
    parser.add_argument(
        "--confirm",
        action="append",
        type=int,
        metavar="ID",
        help="a surprising row that is known to be correct (repeatable)",
    )
    parser.add_argument(
        "--forget", action="append", type=int, metavar="ID", help="a row to leave out (repeatable)"
    )
    parser.add_argument("--bounds", metavar="JSON", help="new bounds, such as '{\"load\": [0, 5]}'")
    logs = parser.add_mutually_exclusive_group()
    logs.add_argument(
        "--log",
        action="append",
        metavar="COLUMN",
        help="a column to model as its logarithm, or a blank for none (repeatable)",
    )
    logs.add_argument(
        "--auto-log",
        dest="log",
        action="store_const",
        const="auto",
        help="let the fit choose the logarithms",
    )
    parser.add_argument(
        "--relations",
        action=argparse.BooleanOptionalAction,
        help="whether linear relations in the rows are constraints (default: as before)",
    )


def _add_changing_command(commands: Commands, run: Any) -> argparse.ArgumentParser:
    """Add a subcommand that changes a model, and so needs `--output` if that model is a file."""
    parser = command(commands, run)
    add_model(parser, versions=False)
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, help="the file to write, if MODEL is a file"
    )
    return parser


def _output_path(
    given: ModelArgument, output: Path | None, table: str | None = None
) -> Path | None:
    """Return where to write a changed model file, or None if the model is a served one.

    The path may be that of the model itself, but not that of the `table`.
    """
    if given.file and not output:
        raise InvalidInput("--output: is needed for a model file, to say where to write the result")
    if output and not given.file:
        raise InvalidInput("--output: is only for a model file; a served model gets a new version")
    require_writable("--output", output, "model", table)
    return output
