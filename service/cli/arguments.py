"""The arguments that several subcommands share, defined once so that they mean the same in all."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from service.documents import parse_json

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def command(commands: Commands, run: Callable[..., int | None]) -> argparse.ArgumentParser:
    """Add a subcommand with the name and the docstring of `run`, and return its parser.

    `run` is called with the parsed arguments as keywords, and may return an exit status.
    """
    parser = commands.add_parser(
        run.__name__, help=run.__doc__, description=run.__doc__, allow_abbrev=False
    )
    parser.set_defaults(run=run)
    return parser


def add_url(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--url",
        help="the service (default: DISTILL_URL, else http://127.0.0.1:8000), "
        "whose token is read from DISTILL_TOKEN",
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json", dest="as_json", action="store_true", help="write the result or the error as JSON"
    )


def add_output(parser: argparse.ArgumentParser, metavar: str) -> None:
    parser.add_argument(
        "-o", "--output", metavar=metavar, type=Path, required=True, help="the file to write"
    )


def add_precision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        choices=("float32", "float64"),
        default="float32",
        help="the precision in which the network runs (default: float32)",
    )


def add_reading(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how to read a table of points or of results."""
    parser.add_argument("--decimal", help="the decimal mark, '.' or ','")
    parser.add_argument("--sheet", help="the sheet of a workbook to read")
    parser.add_argument("--encoding", help="a text file's encoding, such as 'cp1251'")
    parser.add_argument(
        "--skip-rows", metavar="N", type=int, help="how many lines precede the table"
    )
    parser.add_argument(
        "--missing", action="append", metavar="TEXT", help="a value that means missing (repeatable)"
    )
    parser.add_argument(
        "--keep",
        action="append",
        metavar="COLUMN",
        help="a column in which values such as -999 are real (repeatable)",
    )


def parse_json_flag(text: str | None, flag: str) -> Any:
    return None if text is None else parse_json(os.fsencode(text), flag)
