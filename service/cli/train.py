"""`gp-distill train`: distil a file here, with no server."""

import warnings
from pathlib import Path
from typing import Any

import distill
from distill.errors import DistillWarning
from distill.hosting import HostedModel, Options, TableChoices, check_source
from service.cli import terminal
from service.cli.arguments import Commands, add_json, add_output, command
from service.cli.order import Order, add_order
from service.cli.outputs import require_writable
from service.cli.report import add_report, show_report, write_report


def train(output: Path, report: Path | None, as_json: bool, **flags: Any) -> None:
    """Distil a table or a GP spec into a model file, with no server."""
    order = Order.of(flags)
    options = Options.parse(order.options, "options")
    require_writable("--output", output, "model", order.file)
    require_writable("--report", report, "report", order.file, output)
    source = TableChoices.parse(order.table, "").read_file(order.file)
    check_source(source, order.bounds, options)  # Before torch takes seconds to load.
    with warnings.catch_warnings(), terminal.progress() as advance:
        warnings.simplefilter("ignore", DistillWarning)  # The report lists them.
        trained = distill.train(
            source,
            bounds=order.bounds,
            progress=lambda step: advance(step.stage, step.fraction, step.kl),
            **order.options,
        )
    model = HostedModel.of(trained)
    model.save(output)
    terminal.note(f"Saved {output}")
    if report:
        write_report(model, Path(order.file).name, report)
    if as_json:
        terminal.show_json(model.describe())
    else:
        show_report(model)


def add_commands(commands: Commands) -> None:
    parser = command(commands, train)
    add_output(parser, "MODEL")
    add_report(parser)
    add_json(parser)
    add_order(parser)
