"""The queue, and the only module that knows DBOS.

A job's row is the truth about it. A workflow only hands the job's id to one worker, so one too
many is harmless (it finds nothing to claim), and one that is lost is replaced by the sweeper.
"""

import time
import uuid
from collections.abc import Callable, Collection
from typing import Any, get_args

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, WorkflowStatus

from service.storage.database import Database, refusing_when_unusable
from service.storage.jobs import JobRow, Kind

_APPLICATION = "gp-distill"
_WORKFLOW = "job"
# Fixed, since DBOS hands a workflow only to workers of its own version.
_VERSION = "1"
_POLL_SECONDS = 0.2  # The most that a job waits for an idle worker; small beside any training.
_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
_DELETED_AT_A_TIME = 500  # Well under any database's limit on a statement's parameters.


class Queue:
    """The submitting side."""

    def __init__(self, database: Database) -> None:
        database.migrate_library(DBOS.migrate)
        self._client = DBOSClient(
            system_database_engine=database.engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=_APPLICATION,
            retry_connection_errors=False,
        )

    def enqueue(self, connection: sa.Connection, job: JobRow) -> None:
        """In the caller's transaction. A job that is queued again keeps its place in the line."""
        self._client.enqueue_in_transaction(
            connection,
            {
                "workflow_name": _WORKFLOW,
                "queue_name": job.kind,
                "workflow_id": f"{job.id}-{uuid.uuid4().hex}",
                "app_version": _VERSION,
                "priority": job.number,
            },
            job.id,
        )

    def holders(self) -> list[tuple[str, str | None]]:
        """For each unfinished workflow: its job's id, and the worker that took it, if one has."""
        return [
            (w.workflow_id.partition("-")[0], w.executor_id if w.status == "PENDING" else None)
            for w in self._workflows(["ENQUEUED", "PENDING"])
        ]

    def clear(self, alive: Callable[[], Collection[str]]) -> None:
        """Delete the workflows that have ended, or whose workers are not `alive`."""
        taken, living = self._workflows(["PENDING"]), alive()
        spent = [w for w in taken if w.executor_id not in living] + self._workflows(_ENDED)
        ids = [workflow.workflow_id for workflow in spent]
        for start in range(0, len(ids), _DELETED_AT_A_TIME):
            with refusing_when_unusable():
                self._client.delete_workflows(ids[start : start + _DELETED_AT_A_TIME])

    def close(self) -> None:
        self._client.destroy()

    def _workflows(self, states: list[str]) -> list[WorkflowStatus]:
        """List our own workflows. DBOS also gives those that belong to no named application."""
        with refusing_when_unusable():
            found = self._client.list_workflows(
                name=_WORKFLOW, status=states, load_input=False, load_output=False
            )
        return [workflow for workflow in found if workflow.application_name == _APPLICATION]


def consume(database: Database, worker: str, work: Callable[[str], None]) -> Callable[[], float]:
    """From now on call `work(job id)` for queued jobs. Gives `_watch_polls`'s function.

    Each kind of job has a queue of its own, so a warm re-distillation of seconds never waits for
    a distillation of an hour.
    """
    engine = database.new_engine()
    silence = _watch_polls(engine)
    DBOS(
        config={
            "name": _APPLICATION,
            "system_database_engine": engine,
            # No workflow here waits for a message, and LISTEN cannot pass through a pooler.
            "use_listen_notify": False,
            "application_version": _VERSION,
            "executor_id": worker,
            "serializer": DBOSPortableJSONSerializer(),
            "run_migrations": False,
            "log_level": "WARNING",
        }
    )

    # Otherwise DBOS also takes work from every queue that belongs to no named application.
    DBOS.listen_queues(get_args(Kind))

    # A step, since a job may queue its follow-up, which DBOS forbids in a workflow's own body.
    @DBOS.workflow(name=_WORKFLOW)
    @DBOS.step()
    def workflow(job_id: str) -> None:
        work(job_id)

    with refusing_when_unusable():
        DBOS.launch()
        for kind in get_args(Kind):
            DBOS.register_queue(kind, worker_concurrency=1, polling_interval_sec=_POLL_SECONDS)
    return silence


def _watch_polls(engine: sa.Engine) -> Callable[[], float]:
    """A function for the seconds since all the queues were last polled.

    DBOS polls each queue from a thread of its own, even while the worker is busy, and does not
    say when that thread hangs or backs off. But each poll names its queue to the database.
    """
    polled = dict.fromkeys(get_args(Kind), -float("inf"))

    @sa.event.listens_for(engine, "after_cursor_execute", named=True)
    def note(parameters: Any, **_: Any) -> None:
        values = parameters.values() if isinstance(parameters, dict) else parameters
        polled.update({kind: time.monotonic() for kind in polled if kind in values})

    return lambda: time.monotonic() - min(polled.values())
