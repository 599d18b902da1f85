"""`gp-distill submit`, `follow`, `jobs` and `cancel`, which manage a service's jobs."""

import shlex
import warnings
from dataclasses import fields
from typing import Any, get_args

from distill import Client
from distill.errors import DistillError, DistillWarning
from distill.hosting import Job
from service.cli import terminal
from service.cli.arguments import Commands, add_json, add_url, command
from service.cli.training_arguments import TrainingArguments, add_training_arguments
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
    arguments = TrainingArguments.of(flags)
    with Client(url) as client:
        job = client.distill(
            arguments.file,
            name,
            bounds=arguments.bounds,
            activate=activate,
            replace=replace,
            **arguments.table,
            **arguments.options,
        )
        if wait:
            return _follow(job, url, as_json)
    if as_json:
        terminal.show_json(_as_json(job))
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
        terminal.show_json([_as_json(job) for job in found])
    else:
        terminal.show_table(("ID", "NAME", "CREATED", "STATE", "DETAIL"), map(_table_row, found))


def cancel(job: str, url: str | None, as_json: bool) -> None:
    """Cancel a job, so that it publishes nothing."""
    with Client(url) as client:
        cancelled = client.cancel(job)
    if as_json:
        terminal.show_json(_as_json(cancelled))
    else:
        terminal.show(f"Cancelled job {cancelled.id}")


def add_commands(commands: Commands) -> None:
    submitting = command(commands, submit)
    following = command(commands, follow)
    listing = command(commands, jobs)
    cancelling = command(commands, cancel)
    submitting.add_argument("--name", required=True, help="the model that gets a new version")
    submitting.add_argument(
        "--no-wait",
        dest="wait",
        action="store_false",
        help="write the job's id, and do not follow it",
    )
    submitting.add_argument(
        "--no-activate",
        dest="activate",
        action="store_false",
        help="publish the version, but do not serve it",
    )
    submitting.add_argument(
        "--replace",
        action="store_true",
        help="serve the new version even though it lacks the model's observations",
    )
    add_training_arguments(
        submitting, without=["method"]
    )  # A service runs only the default method.
    listing.add_argument("--name", help="list only this model's jobs")
    listing.add_argument(
        "--state", choices=get_args(JobState), help="list only the jobs in this state"
    )
    for parser in (following, cancelling):
        parser.add_argument("job", metavar="JOB", help="the job's id")
    for parser in (submitting, following, listing, cancelling):
        add_url(parser)
        add_json(parser)


def _follow(job: Job, url: str | None, as_json: bool) -> int:
    """Show a job's progress and then its outcome, and return the exit status."""
    url_flag = "" if url is None else f" --url {shlex.quote(url)}"
    terminal.note(f"Following job {job.id}. Ctrl-C leaves it running.")
    try:
        job = _watch(job)
    except (KeyboardInterrupt, DistillError):
        terminal.note("The job was not cancelled. To follow it again, or to cancel it:")
        for action in ("follow", "cancel"):
            terminal.note(f"  gp-distill {action} {job.id}{url_flag}")
        raise
    if as_json:
        terminal.show_json(_as_json(job))
    if job.state in _UNSUCCESSFUL:
        ending = "failed" if job.state == "failed" else "was cancelled"
        cause = f": {job.error}" if job.error else ""
        terminal.note(f"gp-distill: job {job.id} {ending}{cause}")
        return 1
    if not as_json:
        terminal.show(f"Published version {job.version} of {job.name}. For its report:")
        terminal.show(f"  gp-distill inspect {job.name} --version {job.version}{url_flag}")
    return 0


def _watch(job: Job) -> Job:
    """Show a job's progress and each new warning until it ends in any way, and return it then."""
    shown: set[str] = set()

    def update(latest: Job) -> None:
        nonlocal job
        job = latest
        for message in job.warnings:
            if message not in shown:
                shown.add(message)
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


def _as_json(job: Job) -> dict[str, Any]:
    return {field.name: getattr(job, field.name) for field in fields(job) if field.repr}


def _table_row(job: Job) -> tuple[str, ...]:
    details = {"running": f"{job.progress:.0%} {job.stage}", "succeeded": f"version {job.version}"}
    created = f"{job.created_at.astimezone():%Y-%m-%d %H:%M}"
    return job.id, job.name, created, job.state, details.get(job.state, job.code or "")
