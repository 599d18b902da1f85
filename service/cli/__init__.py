"""The `gp-distill` command: its subcommands, and each way in which it can end. See docs/cli.md.

Only training imports torch, and only when it starts.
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
_BY_SIGNAL = 128  # A shell's status for a signal is this plus its number.
_SIGPIPE = 13  # Which `signal` lacks on Windows.

_STATUSES = {
    MISTAKE: (
        "unknown_job",
        "unknown_model",
        "unknown_version",
        "not_serving",
        "model_has_observations",
    ),
    UNAVAILABLE: (
        "unreachable",
        "timeout",
        "unexpected_answer",
        "not_found",  # No such route, so the address has a path too many.
        "queue_full",
        "database_unavailable",
        "no_space",
        "helper_died",
        "stopping",
    ),
    DENIED: ("unauthorized", "predict_only", "foreign_host"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(MISTAKE, f"{self.prog}: {printable(message)}; see `{self.prog} --help`\n")


def parser() -> argparse.ArgumentParser:
    # They take a second to load, and Ctrl-C meanwhile must not show a traceback.
    from distill.hosting import runtime_name
    from service.cli import jobs, loop, models, predict, services, train

    whole: argparse.ArgumentParser = _Parser(
        prog="gp-distill",
        description="Distil a Gaussian process into a neural linear model, and serve it.",
        epilog="Exit status: 0 success, 1 failure, 2 a mistake in the arguments or the files, "
        "3 the service is away or busy, 4 it refuses the token.",
    )
    about = f"{version('gp-distill')} (runtime: {runtime_name()})"
    whole.add_argument("--version", action="version", version=about)
    commands = whole.add_subparsers(required=True, metavar="COMMAND")
    for module in (train, predict, loop, models, services, jobs):
        module.add_commands(commands)
    return whole


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For names that the locale lacks.
    try:
        status = _run(sys.argv[1:] if arguments is None else arguments)
        print(end="", flush=True)
    except KeyboardInterrupt:
        return _BY_SIGNAL + signal.SIGINT
    except OSError as error:
        # Python would try once more at exit to write what is left.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # The reader, such as `head`, has had enough.
            return _BY_SIGNAL + _SIGPIPE
        terminal.note(f"gp-distill: cannot write the output: {error.strerror}")
        return FAILED
    return status


def _run(arguments: Sequence[str]) -> int:
    given: dict[str, Any] = {}
    try:
        given = vars(parser().parse_args(arguments or ["--help"]))
        return given.pop("run")(**given) or 0
    except DistillError as error:
        refusal = error
    except MemoryError:
        refusal = DistillError("ran out of memory; use fewer rows", code="out_of_memory")
    except OSError as error:
        if error.filename is None:
            raise
        refusal = DistillError(f"{error.filename}: {error.strerror}", code="file_error")
    advice = "; set DISTILL_TOKEN to the service's" * (refusal.code == "unauthorized")
    terminal.note(f"gp-distill: {refusal}{advice}")
    if given.get("as_json"):
        terminal.show_json({"error": str(refusal), "code": refusal.code})
    statuses = (status for status, codes in _STATUSES.items() if refusal.code in codes)
    return next(statuses, MISTAKE if isinstance(refusal, InvalidInput) else FAILED)
