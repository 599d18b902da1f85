"""Running a job. Each attempt claims it, trains in a child process, and publishes the model."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count, takewhile
from typing import TypeVar

from distill.errors import DistillError
from distill.hosting import HostedModel
from service.errors import Unavailable, as_refusal
from service.jobs.catalog import Catalog
from service.processes.children import ChildPool, Crashed
from service.settings import Settings
from service.storage import blobs, jobs, models, versions
from service.storage.jobs import JobRow

log = logging.getLogger(__name__)

T = TypeVar("T")

_PROGRESS_SECONDS = 0.25  # This is often enough for a progress bar, and for a prompt cancellation.
_OUTAGE_SECONDS = 300  # An attempt waits this long for the database before the job starts over.
_RETRY_SECONDS = 2  # It tries the database at this interval meanwhile, and logs each failure.


class Interrupted(Exception):
    """The worker is stopping."""


class JobRunner:
    def __init__(
        self, catalog: Catalog, trainers: ChildPool, settings: Settings, stopping: threading.Event
    ) -> None:
        self._trainers = trainers
        self._catalog = catalog
        self._database = catalog.database
        self._settings = settings
        self._stopping = stopping

    def run(self, job_id: str, worker: str) -> None:
        """Make attempts at a job until it has ended, or is no longer this worker's."""
        try:
            while True:
                job = self._attempt(self._claim(job_id, worker))
                if not job.active:
                    break
        except jobs.ClaimLost:
            log.info("job=%s has ended elsewhere, or gone to another worker", job_id)
            return
        outcome = job.error or f"version {job.version}"
        log.info("job=%s model=%s %s: %s", job.id, job.name, job.state, outcome)
        self._catalog.discard_uploads()

    def _claim(self, job_id: str, worker: str) -> JobRow:
        self._raise_if_stopping()
        with self._database.write() as connection:
            job = jobs.claim(connection, job_id, worker)
        log.info(
            "job=%s model=%s worker=%s began attempt %d", job.id, job.name, worker, job.attempt
        )
        return job

    def _attempt(self, job: JobRow) -> JobRow:
        """Train and publish a claimed job, and return its new row.

        The job is queued again if its training process died, and has otherwise ended.
        """
        try:
            publish = partial(self._catalog.publish, job, self._train(job))
            return self._retry_through_outage(job, publish, "is trained, and waits to be published")
        except (Unavailable, Interrupted, jobs.ClaimLost):
            raise
        except Crashed as cause:
            self._raise_if_stopping()  # A signal to stop may have reached the child first.
            log.warning("job=%s its training process %s", job.id, cause)
            with self._database.write() as connection:
                return jobs.record_crash(connection, job, f"the training process {cause}")
        except Exception as error:
            refusal = as_refusal(error, job.id)
            with self._database.write() as connection:
                return jobs.fail(connection, job, str(refusal), refusal.code)

    def _train(self, job: JobRow) -> HostedModel:
        """Train in a child process, storing its progress and watching for a cancellation."""
        limit = self._settings.job_timeout_seconds
        deadline = time.monotonic() + limit
        with self._trainers.borrow() as child:
            child.start(job.kind, job.request, self._read_input(job), job.id)
            reported = None
            while (result := child.wait_for_result(_PROGRESS_SECONDS)) is None:
                self._raise_if_stopping()
                if time.monotonic() > deadline:
                    raise DistillError(
                        f"still training after {limit:g} s, the service's limit; lower `effort`, "
                        "or set the option `max_seconds`",
                        code="timed_out",
                    )
                with suppress(Unavailable):  # Training goes on without the database.
                    latest = child.progress
                    if latest is None or latest is reported:
                        with self._database.read() as connection:
                            jobs.require_claim(connection, job)
                    else:
                        with self._database.write() as connection:
                            jobs.record_progress(
                                connection, job, latest["stage"], latest["fraction"], latest["kl"]
                            )
                        reported = latest
        _, model_file = result
        return HostedModel.from_bytes(model_file)

    def _read_input(self, job: JobRow) -> Iterator[bytes]:
        """Return the chunks of what the job distils: its upload, or else the serving version."""

        def read_chunk(position: int) -> bytes:
            with self._database.read() as connection:
                if job.payload is not None:
                    return blobs.read_chunk(connection, job.payload, position)
                if position:
                    return b""
                row = versions.find(connection, models.find(connection, job.name))
                model = versions.load(connection, row).model
            return model.to_bytes()

        pieces = (
            self._retry_through_outage(job, partial(read_chunk, i), "waits for its data")
            for i in count()
        )
        return takewhile(bool, pieces)

    def _retry_through_outage(self, job: JobRow, action: Callable[[], T], waiting: str) -> T:
        """Call `action` until the database is back. `waiting` describes the job in the log."""
        deadline = time.monotonic() + _OUTAGE_SECONDS
        while True:
            try:
                return action()
            except Unavailable as error:
                if time.monotonic() > deadline:
                    raise
                log.warning("job=%s %s: %s", job.id, waiting, error)
            self._stopping.wait(_RETRY_SECONDS)
            self._raise_if_stopping()

    def _raise_if_stopping(self) -> None:
        if self._stopping.is_set():
            raise Interrupted
