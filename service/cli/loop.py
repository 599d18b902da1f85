"""`gp-distill suggest`, `observe`, `rows` and `redistill`: an optimisation loop from a shell."""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

from distill.errors import InvalidInput
from distill.hosting import AcquisitionName, HostedModel, Repeats
from service.cli import terminal
from service.cli.arguments import Commands, add_json, add_reading, command
from service.cli.model_argument import ModelArgument, add_model
from service.cli.outputs import require_writable
from service.documents import parse_json


def suggest(model: str, version: int | None, url: str | None, as_json: bool, **wish: Any) -> None:
    """Say which points to measure next, as CSV on standard output."""
    loaded = ModelArgument(model, version, url).load()
    for name in ("constraints", "fixed"):
        wish[name] = _json(wish[name], f"--{name}")
    for name in ("pending", "candidates"):
        if wish[name] is not None:
            points = loaded.read_points(wish[name])
            wish[name] = loaded.inputs.decode(points.x)
            for note in points.warnings:
                terminal.warn(note)
    found = loaded.suggest(**wish)
    if as_json:
        arrays = {name: getattr(found, name) for name in ("mean", "variance", "feasibility")}
        terminal.show_json({"x": found.x} | {name: one.tolist() for name, one in arrays.items()})
        return
    moments = [f"{name}_{part}" for name in loaded.output_names for part in ("mean", "variance")]
    rows = (
        [
            *_cells(loaded, x.values()),
            *(value for pair in zip(mean, variance, strict=True) for value in pair),
            p,
        ]
        for x, mean, variance, p in zip(
            found.x,
            found.mean.tolist(),
            found.variance.tolist(),
            found.feasibility.tolist(),
            strict=True,
        )
    )
    terminal.show_csv([*loaded.input_names, *moments, "feasibility"], rows)


def observe(model: str, url: str | None, file: str, output: Path | None, **reading: Any) -> None:
    """Give a model the results in a table."""
    given = ModelArgument(model, None, url)
    with terminal.showing_warnings():
        if target := _target(given, output, file):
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
    found = loaded.rows()
    if as_json:
        terminal.show_json(found)
        return
    lines = (
        [i, *_cells(loaded, x), *y]
        for i, x, y in zip(found["id"], found["x"], found["y"], strict=True)
    )
    terminal.show_csv(["id", *loaded.input_names, *loaded.output_names], lines)


def redistill(
    model: str, url: str | None, output: Path | None, bounds: str | None, **order: Any
) -> None:
    """Distil a model again with all that it has observed, and wait for it."""
    given, order = ModelArgument(model, None, url), order | {"bounds": _json(bounds, "--bounds")}
    with terminal.showing_warnings():
        if target := _target(given, output):
            (made := given.load().redistill(**order)).save(target)
            terminal.show(str(HostedModel.of(made).verdict))
            return
        with given.client() as client:
            job = client.redistill(model, **order).wait()
    terminal.show(f"Version {job.version} of {model} is serving.")


def add_commands(commands: Commands) -> None:
    parser = command(commands, suggest)
    add_model(parser)
    for name in ("minimize", "maximize"):
        parser.add_argument(f"--{name}", action="append", metavar="OUTPUT", help="repeatable")
    parser.add_argument("--constraints", metavar="JSON", help="such as '{\"stress\": [null, 250]}'")
    parser.add_argument("--fixed", metavar="JSON", help='such as \'{"alloy": "steel"}\'')
    parser.add_argument("--count", metavar="N", type=int, default=1, help="(default: 1)")
    parser.add_argument("--pending", metavar="FILE", help="a table of points being measured")
    parser.add_argument("--candidates", metavar="FILE", help="a table of points to choose from")
    parser.add_argument(
        "--acquisition", choices=get_args(AcquisitionName), default="ei", help="(default: ei)"
    )
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="(default: 0)")
    add_json(parser)

    parser = _changing(commands, observe)
    parser.add_argument("file", metavar="FILE", help="a table whose columns are matched by name")
    for name, about in (("variance", "variance"), ("std", "standard deviation or error")):
        parser.add_argument(
            f"--noise-{name}", action="append", metavar="COLUMN", help=f"of each row's {about}"
        )
    parser.add_argument(
        "--repeats",
        choices=get_args(Repeats),
        default="skip",
        help="rows that are an earlier table over again (default: skip)",
    )
    add_reading(parser)

    parser = command(commands, rows)
    add_model(parser)
    add_json(parser)

    parser = _changing(commands, redistill)
    parser.add_argument(
        "--refit",
        action=argparse.BooleanOptionalAction,
        help="fit the hyperparameters again (default: if a forgotten row shaped them)",
    )
    parser.add_argument(
        "--confirm", action="append", type=int, metavar="ID", help="a surprising row that is right"
    )
    parser.add_argument("--forget", action="append", type=int, metavar="ID", help="repeatable")
    parser.add_argument("--bounds", metavar="JSON", help="such as '{\"load\": [0, 5]}'")


def _changing(commands: Commands, run: Any) -> argparse.ArgumentParser:
    parser = command(commands, run)
    add_model(parser, versions=False)
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, help="for a model file: the one to write"
    )
    return parser


def _target(given: ModelArgument, output: Path | None, table: str | None = None) -> Path | None:
    """Give the path for a changed model file, which may be its own. A served model has none."""
    if bool(given.file) != bool(output):
        raise InvalidInput(f"--output: is {'needed' if given.file else 'only'} for a model file")
    require_writable("--output", output, "model", table)
    return output


def _cells(model: HostedModel, point: Iterable[Any]) -> list[object]:
    """Spell a point's values so that a spreadsheet shows them, and `observe` reads them back."""
    return [
        terminal.as_date(value) if item.date else terminal.as_text(value)
        for item, value in zip(model.inputs.items, point, strict=True)
    ]


def _json(text: str | None, flag: str) -> Any:
    return None if text is None else parse_json(os.fsencode(text), flag)
