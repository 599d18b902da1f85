"""`gp-distill serve` and `gp-distill worker`."""

import argparse
import sys
import threading
from typing import Any

from distill.errors import DistillError
from service import logs
from service.cli.arguments import Commands, command
from service.settings import Settings


def serve(**flags: Any) -> None:
    """Run the HTTP API and its workers."""
    settings = _configure(flags)
    from service import server

    server.serve(settings)


def worker(**flags: Any) -> None:
    """Run a training worker on a service's database."""
    settings = _configure(flags)
    from service.jobs.worker import Worker
    from service.processes.supervisor import new_id

    Worker(settings, new_id(), threading.Event()).run()


def add_commands(commands: Commands) -> None:
    parser = command(commands, serve)
    parser.add_argument("--host", help=_with_default("the address to listen at", "host"))
    parser.add_argument("--port", help=_with_default("the port, or 0 for any free one", "port"))
    parser.add_argument(
        "--workers", metavar="N", help=_with_default("how many training workers to run", "workers")
    )
    parser.add_argument(
        "--api-processes",
        metavar="N",
        help=_with_default("how many API processes share the port", "api_processes"),
    )
    parser.add_argument(
        "--open",
        action="store_true",
        default=None,
        help="let other machines or a proxy in without a token (otherwise set DISTILL_TOKEN)",
    )
    _add_storage(parser)
    _add_storage(command(commands, worker))


def _add_storage(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", metavar="DIR", help=_with_default("the SQLite file's folder", "data")
    )
    parser.add_argument(
        "--database", metavar="URL", help="a PostgreSQL database to use instead of SQLite"
    )
    parser.epilog = "These and all other settings are also DISTILL_* environment variables."


def _with_default(text: str, setting: str) -> str:
    return f"{text} (default: {Settings.model_fields[setting].default})"


def _configure(flags: dict[str, Any]) -> Settings:
    """Load the settings from `flags` and the environment, and configure the log."""
    if sys.platform == "win32":
        raise DistillError(
            "the service needs POSIX processes and signals, which Windows lacks; run `serve` and "
            "`worker` in WSL 2 or from the container image. The other commands work here"
        )
    settings = Settings.load(**flags)
    logs.configure(settings.log_level, settings.log_format)
    return settings
