"""`gp-distill models` and `inspect`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from distill import Client
from distill.hosting import as_date
from service.cli import terminal
from service.cli.arguments import (
    Commands,
    add_json,
    add_url,
    command,
)
from service.cli.model_argument import ModelArgument, add_model, described_version
from service.cli.outputs import require_writable
from service.cli.report import add_report, show_report, write_report


def inspect(report: Path | None, as_json: bool, **flags: Any) -> None:
    """Show a model's inputs, bounds, versions and fidelity."""
    given = ModelArgument(**flags)
    require_writable("--report", report, "report", given.file)
    model, description = given.load_described()
    if report:
        write_report(model, given.model, report)
    if as_json:
        terminal.show_json(description)
        return
    terminal.show(f"The file {given.file}\n" if given.file else f"{_title(description)}\n")
    terminal.show_table(("INPUT", "BOUNDS"), _input_rows(description))
    for constraint in model.input_constraints:
        terminal.show(f"{'Found' if constraint.found else 'Stated'} constraint: {constraint}")
    terminal.show("")
    show_report(model)


def models(url: str | None, as_json: bool) -> None:
    """List a service's models."""
    with Client(url) as client:
        found = client.models()
    if as_json:
        terminal.show_json(found)
    else:
        header = ("NAME", "SERVING", "INPUTS", "OUTPUTS", "STUDENT", "KL", "TARGET")
        terminal.show_table(header, map(_table_row, found))


def add_commands(commands: Commands) -> None:
    parser = command(commands, inspect)
    add_model(parser)
    add_report(parser)
    add_json(parser)

    parser = command(commands, models)
    add_url(parser)
    add_json(parser)


def _title(description: dict[str, Any]) -> str:
    numbers, serving = description["versions"], description["serving"]
    shown = described_version(description)
    state = "serving" if shown == serving else f"not serving ({serving or 'none'} is)"
    return f"Version {shown} of {description['name']}, {state}. Versions: {_format_ranges(numbers)}"


def _format_ranges(numbers: list[int]) -> str:
    """Format version numbers as ranges, such as "1, 3-200", since each observation makes one."""
    known = set(numbers)
    starts = [number for number in numbers if number - 1 not in known]
    ends = [number for number in numbers if number + 1 not in known]
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))


def _input_rows(description: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, ends in zip(description["inputs"], description["bounds"], strict=True):
        if ends is None:
            yield name, ", ".join(map(repr, description["categories"][name]))
        else:
            span = " to ".join(_format_bound(end, name in description["dates"]) for end in ends)
            step = description["steps"].get(name)
            yield name, f"{span}, in steps of {step:.10g}" if step else span


def _format_bound(value: float, is_date: bool) -> str:
    return as_date(value, "minutes") if is_date else f"{value:.10g}"


def _table_row(description: dict[str, Any]) -> tuple[object, ...]:
    fidelity = description["fidelity"]
    return (
        description["name"],
        description["serving"] or "none",
        len(description["inputs"]),
        len(description["outputs"]),
        f"{fidelity['size']} {fidelity['features']}",
        f"{max(fidelity['kl_data'], fidelity['kl_domain']):.2g}",
        "met" if fidelity["target_met"] else "MISSED",
    )
