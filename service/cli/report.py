"""Shows a model's report on the terminal or writes it as HTML, for `train` and `inspect`."""

import argparse
from pathlib import Path

from distill.hosting import HostedModel, write_file
from service.cli import terminal


def add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--report", metavar="FILE.html", type=Path, help="also write an HTML report with plots"
    )


def show_report(model: HostedModel) -> None:
    terminal.show(f"{model.fidelity}\n\n{model.verdict}")


def write_report(model: HostedModel, title: str, path: Path) -> None:
    from service.page.report import render

    terminal.note(f"Drawing the report in {path}")  # For a large teacher this takes a minute.
    write_file(path, render(model, title).encode())
