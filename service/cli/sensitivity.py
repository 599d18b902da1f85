"""`gp-distill sensitivity`, which writes a model's Sobol indices as CSV."""

from typing import Any

from service import sheets
from service.cli import terminal
from service.cli.arguments import Commands, add_json, command, parse_json_flag
from service.cli.model_argument import ModelArgument, add_model

_KINDS = ("first", "total")


def sensitivity(distributions: str | None, seed: int, as_json: bool, **flags: Any) -> None:
    """Write each input's Sobol indices and their 95 percent intervals, as CSV."""
    given = parse_json_flag(distributions, "--distributions")
    model = ModelArgument(**flags).load()
    found = model.sobol_indices(given, seed)
    for note in found.warnings:
        terminal.warn(note)
    indices = {name: values.tolist() for name, values in found.arrays.items()}
    if as_json:
        terminal.show_json({"inputs": model.input_names, "outputs": model.output_names} | indices)
        return
    lines = []
    for j, output in enumerate(model.output_names):
        for i, name in enumerate(model.input_names):
            line = [sheets.as_text(output), sheets.as_text(name)]
            for kind in _KINDS:
                line += [indices[kind][j][i], *indices[f"{kind}_interval"][j][i]]
            lines.append(line)
    columns = [kind + end for kind in _KINDS for end in ("", "_low", "_high")]
    terminal.show_csv(["output", "input", *columns], lines)


def add_commands(commands: Commands) -> None:
    parser = command(commands, sensitivity)
    add_model(parser)
    parser.add_argument(
        "--distributions",
        metavar="JSON",
        help='such as \'{"load": {"type": "norm", "loc": 2, "scale": 0.5}}\' (default: uniform)',
    )
    parser.add_argument(
        "--seed", metavar="N", type=int, default=0, help="the seed of the estimate (default: 0)"
    )
    add_json(parser)
