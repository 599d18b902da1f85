"""`gp-distill submit`, `follow`, `jobs` and `cancel`: the jobs of a running service."""

import shlex
import warnings
from dataclasses import fields
from typing import Any, get_args

from distill import Client
from distill.errors import DistillError, DistillWarning
from distill.hosting import Job
from service.cli import terminal
from service.cli.arguments import Commands, add_json, add_url, command
from service.cli.order import Order, add_order
from service.storage.jobs import JobState

_UNSUCCESSFUL = ("failed", "cancelled")


def submit(
    name: str,
    wait: bool,
    activate: bool,
    replace: bool,
    url: str | None,
    as_json: bool,
    **flags: Any,
) -> int:
    """Have a service distil a table or a GP spec, and follow the job."""
    order = Order.of(flags)
    with Client(url) as client:
        job = client.distill(
            order.file,
            name,
            bounds=order.bounds,
            activate=activate,
            replace=replace,
            **order.table,
            **order.options,
        )
        if wait:
            return _follow(job, url, as_json)
    if as_json:
        terminal.show_json(_document(job))
        return 0
    for message in job.warnings:
        terminal.warn(message)
    terminal.show(job.id)
    return 0


def follow(job: str, url: str | None, as_json: bool) -> int:
    """Show a job's progress until it ends. Ctrl-C leaves it running."""
    with Client(url) as client:
        return _follow(client.job(job), url, as_json)


def jobs(name: str | None, state: str | None, url: str | None, as_json: bool) -> None:
    """List a service's jobs, newest first."""
    with Client(url) as client:
        found = client.jobs(name=name, state=state)
    if as_json:
        terminal.show_json([_document(job) for job in found])
    else:
        terminal.show_table(("ID", "NAME", "CREATED", "STATE", "DETAIL"), map(_row, found))


def cancel(job: str, url: str | None, as_json: bool) -> None:
    """Cancel a job, so that it publishes nothing."""
    with Client(url) as client:
        cancelled = client.cancel(job)
    if as_json:
        terminal.show_json(_document(cancelled))
    else:
        terminal.show(f"Cancelled job {cancelled.id}")


def add_commands(commands: Commands) -> None:
    submitting, following, listing, cancelling = parsers = [
        command(commands, run) for run in (submit, follow, jobs, cancel)
    ]
    submitting.add_argument("--name", required=True, help="the model that gets a new version")
    submitting.add_argument(
        "--no-wait", dest="wait", action="store_false", help="only write the job's id"
    )
    submitting.add_argument(
        "--no-activate", dest="activate", action="store_false", help="publish without serving"
    )
    submitting.add_argument(
        "--replace", action="store_true", help="serve it even though the model has observations"
    )
    add_order(submitting, without=["method"])  # A service runs only the default.
    listing.add_argument("--name", help="only this model's")
    listing.add_argument("--state", choices=get_args(JobState), help="only those in this state")
    for parser in (following, cancelling):
        parser.add_argument("job", metavar="JOB", help="its id")
    for parser in parsers:
        add_url(parser)
        add_json(parser)


def _follow(job: Job, url: str | None, as_json: bool) -> int:
    at = "" if url is None else f" --url {shlex.quote(url)}"
    terminal.note(f"Following job {job.id}. Ctrl-C leaves it running.")
    try:
        job = _watch(job)
    except (KeyboardInterrupt, DistillError):
        terminal.note("The job was not cancelled. To follow it again, or to cancel it:")
        for action in ("follow", "cancel"):
            terminal.note(f"  gp-distill {action} {job.id}{at}")
        raise
    if as_json:
        terminal.show_json(_document(job))
    if job.state in _UNSUCCESSFUL:
        ending = "failed" if job.state == "failed" else "was cancelled"
        terminal.note(f"gp-distill: job {job.id} {ending}{f': {job.error}' if job.error else ''}")
        return 1
    if not as_json:
        terminal.show(f"Published version {job.version} of {job.name}. For its report:")
        terminal.show(f"  gp-distill inspect {job.name} --version {job.version}{at}")
    return 0


def _watch(job: Job) -> Job:
    """The job once it has ended in any way. Each warning is told as soon as it is known."""
    told: set[str] = set()

    def update(latest: Job) -> None:
        nonlocal job
        job = latest
        for message in job.warnings:
            if message not in told:
                told.add(message)
                terminal.warn(message)
        advance(job.stage, job.progress, job.kl)

    with warnings.catch_warnings(), terminal.progress() as advance:
        warnings.simplefilter("ignore", DistillWarning)
        try:
            job.wait(progress=update)
        except DistillError:
            if job.state not in _UNSUCCESSFUL:
                raise
    return job


def _document(job: Job) -> dict[str, Any]:
    return {field.name: getattr(job, field.name) for field in fields(job) if field.repr}


def _row(job: Job) -> tuple[str, ...]:
    details = {"running": f"{job.progress:.0%} {job.stage}", "succeeded": f"version {job.version}"}
    created = f"{job.created_at.astimezone():%Y-%m-%d %H:%M}"
    return job.id, job.name, created, job.state, details.get(job.state, job.code or "")
