"""The `gp-distill` command: its parser, and the exit status of each error. See docs/cli.md.

Only the commands that train import torch, and only once training starts.
"""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NoReturn

from distill.errors import DistillError, InvalidInput, printable
from service.cli import terminal

FAILED, MISTAKE, UNAVAILABLE, DENIED = 1, 2, 3, 4
_BY_SIGNAL = 128  # A shell reports death by a signal as this plus the signal's number.
_SIGPIPE = 13  # The `signal` module lacks this constant on Windows.

# These are the error codes of each exit status. Any other error gives MISTAKE if it is an
# `InvalidInput`, and otherwise FAILED.
_STATUSES = {
    MISTAKE: (
        "unknown_job",
        "unknown_model",
        "unknown_version",
        "unknown_trial",
        "not_serving",
        "no_goal",
        "trial_closed",
        "trial_abandoned",
        "model_has_observations",
    ),
    UNAVAILABLE: (
        "unreachable",
        "timeout",
        "unexpected_answer",
        "not_found",  # The route does not exist, so the URL probably has an extra path.
        "queue_full",
        "database_unavailable",
        "no_space",
        "helper_died",
        "stopping",
    ),
    DENIED: ("unauthorized", "predict_only", "foreign_host"),
}
# The service's messages for these codes name only a header or a route.
_ADVICE = {
    "unauthorized": "; set DISTILL_TOKEN to the service's token",
    "no_goal": ", or with `gp-distill goal NAME --minimize OUTPUT`",
    "unknown_trial": ", and so does `gp-distill trials NAME`",
}


class _Parser(argparse.ArgumentParser):
    """A parser that reports a mistake in one line, without the usage text."""

    def error(self, message: str) -> NoReturn:
        self.exit(MISTAKE, f"{self.prog}: {printable(message)}; see `{self.prog} --help`\n")


def parser() -> argparse.ArgumentParser:
    # These imports take a second. They are made here, inside `main`'s handler, so that Ctrl-C
    # during them shows no traceback.
    from distill.hosting import runtime_name
    from service.cli import (
        campaign,
        export,
        jobs,
        loop,
        models,
        predict,
        sensitivity,
        services,
        train,
    )

    root: argparse.ArgumentParser = _Parser(
        prog="gp-distill",
        description="Distil a Gaussian process into a neural linear model, and serve it.",
        epilog="Exit status: 0 success, 1 failure, 2 a mistake in the arguments or the files, "
        "3 the service is unreachable or busy, 4 it refuses the token.",
    )
    about = f"{version('gp-distill')} (runtime: {runtime_name()})"
    root.add_argument("--version", action="version", version=about)
    commands = root.add_subparsers(required=True, metavar="COMMAND")
    for module in (train, predict, sensitivity, loop, campaign, models, export, services, jobs):
        module.add_commands(commands)
    return root


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A model's names may have characters that the locale cannot encode.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(sys.argv[1:] if arguments is None else arguments)
        print(end="", flush=True)
    except KeyboardInterrupt:
        return _BY_SIGNAL + signal.SIGINT
    except OSError as error:
        # Standard output is redirected, because Python would try to flush it again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # The reader, such as `head`, has closed the pipe.
            return _BY_SIGNAL + _SIGPIPE
        terminal.note(f"gp-distill: cannot write the output: {error.strerror}")
        return FAILED
    return status


def _run(arguments: Sequence[str]) -> int:
    """Run the subcommand, and report an expected error as one line and an exit status."""
    parsed: dict[str, Any] = {}
    try:
        parsed = vars(parser().parse_args(arguments or ["--help"]))
        return parsed.pop("run")(**parsed) or 0
    except DistillError as error:
        failure = error
    except MemoryError:
        failure = DistillError("ran out of memory; use fewer rows", code="out_of_memory")
    except OSError as error:
        if error.filename is None:
            raise
        failure = DistillError(f"{error.filename}: {error.strerror}", code="file_error")
    terminal.note(f"gp-distill: {failure}{_ADVICE.get(failure.code, '')}")
    if parsed.get("as_json"):
        terminal.show_json({"error": str(failure), "code": failure.code})
    statuses = (status for status, codes in _STATUSES.items() if failure.code in codes)
    return next(statuses, MISTAKE if isinstance(failure, InvalidInput) else FAILED)
