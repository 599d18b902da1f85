"""`gp-distill train`, which distils a file in this process, with no server."""

import warnings
from pathlib import Path
from typing import Any

import distill
from distill.errors import DistillWarning
from distill.hosting import HostedModel, Options, TableChoices, check_source
from service.cli import terminal
from service.cli.arguments import Commands, add_json, add_output, command
from service.cli.outputs import require_writable
from service.cli.report import add_report, show_report, write_report
from service.cli.training_arguments import TrainingArguments, add_training_arguments


def train(output: Path, report: Path | None, as_json: bool, **flags: Any) -> None:
    """Distil a table or a GP spec into a model file, with no server."""
    arguments = TrainingArguments.of(flags)
    options = Options.parse(arguments.options, "options")
    require_writable("--output", output, "model", arguments.file)
    require_writable("--report", report, "report", arguments.file, output)
    source = TableChoices.parse(arguments.table, "").read_file(arguments.file)
    # Mistakes are reported before torch is imported, which takes seconds.
    check_source(source, arguments.bounds, options)
    with warnings.catch_warnings(), terminal.progress() as advance:
        warnings.simplefilter("ignore", DistillWarning)  # The report lists them.
        trained = distill.train(
            source,
            bounds=arguments.bounds,
            progress=lambda step: advance(step.stage, step.fraction, step.kl),
            **arguments.options,
        )
    model = HostedModel.of(trained)
    model.save(output)
    terminal.note(f"Saved {output}")
    if report:
        write_report(model, Path(arguments.file).name, report)
    if as_json:
        terminal.show_json(model.describe())
    else:
        show_report(model)


def add_commands(commands: Commands) -> None:
    parser = command(commands, train)
    add_output(parser, "MODEL")
    add_report(parser)
    add_json(parser)
    add_training_arguments(parser)
