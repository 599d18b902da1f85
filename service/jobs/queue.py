"""The queue, and the only module that knows DBOS.

A job's workflow has the job's id and one step, an attempt. The job's own row is the truth about
it: the workflow of a cancelled job is left to run, and finds nothing to claim.
"""

from collections.abc import Callable, Sequence
from typing import get_args

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, WorkflowStatus

from service.storage.database import Database, refusing_when_unusable
from service.storage.jobs import Job, Kind

_APPLICATION = "gp-distill"
_WORKFLOW = "job"
# Fixed, since DBOS hands a workflow only to workers of its own version.
_VERSION = "1"
_POLL_SECONDS = 0.1
# Job rows count crashes themselves. These bound what they cannot see: a long database outage.
_STEP_ATTEMPTS = 40
_LONGEST_PAUSE_SECONDS = 30
_RECOVERIES = 10_000


class Queue:
    """The submitting side."""

    def __init__(self, database: Database) -> None:
        with refusing_when_unusable():
            DBOS.migrate(database.url)
        self._client = DBOSClient(
            system_database_engine=database.engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=_APPLICATION,
            retry_connection_errors=False,
        )

    def enqueue(self, connection: sa.Connection, job: Job) -> None:
        """In the transaction that creates `job`, so that neither exists without the other."""
        self._client.enqueue_in_transaction(
            connection,
            {
                "workflow_name": _WORKFLOW,
                "queue_name": job.kind,
                "workflow_id": job.id,
                "app_version": _VERSION,
            },
            job.id,
        )

    def given_up(self, job_ids: Sequence[str]) -> dict[str, str]:
        """Those of `job_ids` whose workflows will not run again, each with the cause."""
        if not job_ids:
            return {}
        states = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
        ended = self._workflows(states, list(job_ids))
        return {workflow.workflow_id: str(workflow.error or workflow.status) for workflow in ended}

    def holders(self) -> set[str]:
        """The workers, alive or dead, that have taken a workflow and not ended it."""
        return {workflow.executor_id or "" for workflow in self._workflows(["PENDING"])}

    def close(self) -> None:
        self._client.destroy()

    def _workflows(self, states: list[str], ids: list[str] | None = None) -> list[WorkflowStatus]:
        with refusing_when_unusable():
            return self._client.list_workflows(workflow_ids=ids, status=states, load_input=False)


def consume(database: Database, worker: str, attempt: Callable[[str], None]) -> None:
    """From now on call `attempt(job id)` for queued jobs, and again for as long as it raises.

    Each kind of job has a queue of its own, so a warm re-distillation of seconds never waits for
    a distillation of an hour.
    """
    DBOS(
        config={
            "name": _APPLICATION,
            "system_database_url": database.url,
            "application_version": _VERSION,
            "executor_id": worker,
            "serializer": DBOSPortableJSONSerializer(),
            "run_migrations": False,
            "log_level": "WARNING",
        }
    )

    @DBOS.step(
        name="attempt",
        retries_allowed=True,
        max_attempts=_STEP_ATTEMPTS,
        max_interval_seconds=_LONGEST_PAUSE_SECONDS,
    )
    def step(job_id: str) -> None:
        attempt(job_id)

    @DBOS.workflow(name=_WORKFLOW, max_recovery_attempts=_RECOVERIES)
    def workflow(job_id: str) -> None:
        step(job_id)

    DBOS.launch()
    for kind in get_args(Kind):
        DBOS.register_queue(kind, worker_concurrency=1, polling_interval_sec=_POLL_SECONDS)


def recover(worker: str) -> None:
    """Queue again the workflows that the dead `worker` had taken."""
    DBOS.recover_workflows([worker])


def stop_consuming() -> None:
    DBOS.destroy()
