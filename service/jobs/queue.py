"""The job queue. This is the only module that imports DBOS.

DBOS gives each queued workflow to one worker, in order, and re-enqueues the workflows of a worker
that we declare dead. A workflow carries only a job's id; the job's row holds its state. So a
duplicate workflow is harmless, since it finds nothing to claim, and a missing one can be replaced.
"""

import logging
import uuid
from collections.abc import Callable, Collection
from typing import NamedTuple, get_args

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, WorkflowStatus
from dbos import error as dbos_errors

from service.errors import Unavailable
from service.storage.database import Database, translate_errors
from service.storage.jobs import JobRow, Kind

log = logging.getLogger(__name__)

_APPLICATION = "gp-distill"
_WORKFLOW = "job"
# The version is fixed, since DBOS gives a workflow only to workers of the version that queued it.
_VERSION = "1"
_POLL_SECONDS = 0.2  # A job waits this long at most for an idle worker, far less than it trains.
_UNFINISHED = ["ENQUEUED", "PENDING"]
_FINISHED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
_DELETE_BATCH_SIZE = 500  # This is well under any database's limit on a statement's parameters.


class Workflow(NamedTuple):
    """An unfinished workflow. `worker` is None until a worker has dequeued it."""

    job_id: str
    worker: str | None


class Queue:
    """A client of the queue, which enqueues and lists workflows but runs none."""

    def __init__(self, database: Database) -> None:
        try:
            database.migrate_library(DBOS.migrate)
        except dbos_errors.DBOSInitializationError as error:
            raise Unavailable(
                f"cannot upgrade the queue's tables in {database}: {error} If no other process is "
                "migrating them, a pooler has kept the lock; have it reconnect to the server"
            ) from error
        self._client = DBOSClient(
            system_database_engine=database.engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=_APPLICATION,
            retry_connection_errors=False,
        )

    def add(self, connection: sa.Connection, job: JobRow) -> None:
        """Enqueue a new job, and log it."""
        self.enqueue(connection, job)
        log.info("job=%s model=%s queued to %s", job.id, job.name, job.kind)

    def enqueue(self, connection: sa.Connection, job: JobRow) -> None:
        """Enqueue a workflow for `job` in the caller's transaction.

        The job's number is the priority, so a job that is enqueued again keeps its place.
        """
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

    def list_unfinished(self) -> list[Workflow]:
        return [
            Workflow(
                job_id=workflow.workflow_id.partition("-")[0],
                worker=workflow.executor_id if workflow.status == "PENDING" else None,
            )
            for workflow in self._list(_UNFINISHED)
        ]

    def delete_finished(self) -> None:
        ids = [workflow.workflow_id for workflow in self._list(_FINISHED)]
        for start in range(0, len(ids), _DELETE_BATCH_SIZE):
            with translate_errors():
                self._client.delete_workflows(ids[start : start + _DELETE_BATCH_SIZE])

    def close(self) -> None:
        self._client.destroy()

    def _list(self, states: list[str]) -> list[WorkflowStatus]:
        """List our own workflows. DBOS also returns those that belong to no named application."""
        with translate_errors():
            found = self._client.list_workflows(
                name=_WORKFLOW, status=states, load_input=False, load_output=False
            )
        return [workflow for workflow in found if workflow.application_name == _APPLICATION]


def start_consuming(
    database: Database, worker: str, run_job: Callable[[str], None], dead_workers: Collection[str]
) -> None:
    """Launch DBOS, which from now on calls `run_job(job_id)` in a thread for each dequeued job.

    The workflows of `dead_workers` are recovered straight after the launch, while DBOS waits for
    its first poll, so that an interrupted job runs before those that were submitted after it.

    Each kind of job has a queue of its own, so a warm re-distillation of seconds never waits for
    a distillation of an hour.
    """
    DBOS(
        config={
            "name": _APPLICATION,
            "system_database_engine": database.new_engine(),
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

    # The job's row limits the crashes, since DBOS would count clean restarts against its limit.
    # The job runs as a step because it may enqueue another, which a workflow's body may not do.
    @DBOS.workflow(name=_WORKFLOW, max_recovery_attempts=None)
    @DBOS.step()
    def workflow(job_id: str) -> None:
        run_job(job_id)

    with translate_errors():
        DBOS.launch()
        recover(dead_workers)
        for kind in get_args(Kind):
            DBOS.register_queue(kind, worker_concurrency=1, polling_interval_sec=_POLL_SECONDS)


def recover(dead_workers: Collection[str]) -> None:
    """Have DBOS re-enqueue the workflows that `dead_workers` had dequeued.

    DBOS must have been launched in this process. Several workers may recover the same one at once.
    """
    with translate_errors():
        DBOS.recover_workflows(list(dead_workers))
