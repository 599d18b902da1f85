"""`gp-distill models`, `inspect` and `export`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args

from distill import Client
from distill.errors import InvalidInput
from distill.hosting import GraphName, Levels, Precision, write_file
from service.cli import terminal
from service.cli.arguments import (
    Commands,
    add_json,
    add_output,
    add_precision,
    add_url,
    command,
)
from service.cli.model_argument import ModelArgument, add_model, described_version
from service.cli.outputs import export_format, require_writable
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
    terminal.show("")
    show_report(model)


def export(
    output: Path,
    form: Literal["onnx", "c"] | None,
    graph: GraphName | None,
    precision: Precision,
    dtype: Precision | None,
    function_name: str | None,
    levels: Levels | None,
    **flags: Any,
) -> None:
    """Write a model as one self-contained ONNX or C file."""
    given, form = ModelArgument(**flags), form or export_format(output)
    in_c = form == "c"
    others = {"--graph": graph, "--dtype": dtype} if in_c else {"--name": function_name}
    if misplaced := [flag for flag, value in others.items() if value is not None]:
        raise InvalidInput(f"{misplaced[0]}: is only for --format {'onnx' if in_c else 'c'}")
    require_writable("--output", output, form, given.file)
    if in_c:
        name = output.stem if function_name is None else function_name
        file = given.load().c_file(name, precision, levels)
    else:
        file = given.load().onnx_file(graph or "predict", precision, dtype or "float64", levels)
    write_file(output, file.content)
    for message in file.warnings:
        terminal.warn(message)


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

    parser = command(commands, export)
    add_model(parser)
    add_output(parser, "FILE")
    parser.add_argument(
        "--format",
        dest="form",
        choices=("onnx", "c"),
        help="the format to write (default: by FILE's ending)",
    )
    parser.add_argument(
        "--graph", choices=get_args(GraphName), help="what an ONNX file computes (default: predict)"
    )
    parser.add_argument(
        "--dtype",
        choices=get_args(Precision),
        help="the number type of a whole ONNX file (default: float64)",
    )
    parser.add_argument(
        "--name",
        dest="function_name",
        metavar="NAME",
        help="the prefix of the C functions' names (default: FILE's stem)",
    )
    add_precision(parser)
    parser.add_argument(
        "--levels",
        choices=get_args(Levels),
        help="whether numeric levels are passed by value or by index (default: value)",
    )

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
            yield (
                name,
                " to ".join(_format_bound(end, name in description["dates"]) for end in ends),
            )


def _format_bound(value: float, is_date: bool) -> str:
    return terminal.as_date(value, "minutes") if is_date else f"{value:.10g}"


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
