"""Pieces that the subcommands' parsers share."""

import argparse
from collections.abc import Callable
from typing import Any, TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def command(commands: Commands, run: Callable[..., Any]) -> argparse.ArgumentParser:
    """A subcommand that calls `run`, and has its name and its docstring."""
    parser = commands.add_parser(
        run.__name__, help=run.__doc__, description=run.__doc__, allow_abbrev=False
    )
    parser.set_defaults(run=run)
    return parser


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
