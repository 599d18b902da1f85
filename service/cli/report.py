"""The report of `train` and `inspect`: on the terminal, and as an HTML file."""

import argparse
from pathlib import Path

from distill.formats import files
from distill.model import Model, verdict_on
from service.cli import terminal


def add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--report", metavar="FILE.html", type=Path, help="also write the report, with its plots"
    )


def show_report(model: Model) -> None:
    terminal.show(f"{model.fidelity}\n\n{verdict_on(model)}")


def write_report(model: Model, title: str, path: Path) -> None:
    from service.page.report import render

    terminal.note(f"Drawing the report in {path}")  # For a large teacher this takes a minute.
    files.write(path, render(model, title).encode())
