"""The `gp-distill` command. Each subcommand imports what it needs only when it runs."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version

from distill.errors import DistillError, InvalidInput
from service.cli import predict, services, train

FAILED, MISTAKE = 1, 2


def parser() -> argparse.ArgumentParser:
    whole = argparse.ArgumentParser(
        prog="gp-distill",
        description="Distil a Gaussian process into a neural linear model, and serve it.",
    )
    whole.add_argument("--version", action="version", version=version("gp-distill"))
    commands = whole.add_subparsers(required=True, metavar="COMMAND")
    for module in (services, train, predict):
        module.add_commands(commands)
    return whole


def main(arguments: Sequence[str] | None = None) -> int:
    given = vars(parser().parse_args(arguments))
    try:
        given.pop("run")(**given)
        sys.stdout.flush()
    except DistillError as error:
        print(f"gp-distill: {error}", file=sys.stderr)
        return MISTAKE if isinstance(error, InvalidInput) else FAILED
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would flush once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        print(f"gp-distill: {error.filename or 'output'}: {error.strerror}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
