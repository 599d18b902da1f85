"""One attempt at a job: claim it, train in a child process, publish."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from distill.errors import DistillError
from distill.model import Model
from service.errors import Unavailable, as_refusal
from service.jobs.catalog import Catalog
from service.jobs.child import Child, Crashed
from service.settings import Settings
from service.storage import blobs, jobs, models, versions
from service.storage.jobs import Job

T = TypeVar("T")

log = logging.getLogger(__name__)

_REPORT_SECONDS = 0.25
# How long a trained model waits for the database before it is given up, to be trained again.
_PATIENCE_SECONDS = 300


class Interrupted(Exception):
    """The worker is stopping."""


class Attempt:
    def __init__(self, catalog: Catalog, settings: Settings, stopping: threading.Event) -> None:
        self._catalog = catalog
        self._database = catalog.database
        self._settings = settings
        self._stopping = stopping

    def run(self, job_id: str, worker: str) -> None:
        """Return once this worker has no more to do for the job. To raise is to ask for a retry."""
        try:
            with self._database.write() as connection:
                job = jobs.claim(connection, job_id, worker)
            log.info("job=%s model=%s started attempt %d", job.id, job.name, job.attempt)
            ended = self._finish(job)
        except jobs.Lost:
            log.info("job=%s was cancelled, or has gone to another worker", job_id)
            return
        if ended.active:
            raise Crashed(f"job={job.id} lost its training process, and is queued again")
        log.info(
            "job=%s model=%s %s: %s",
            job.id,
            job.name,
            ended.state,
            ended.error or f"version {ended.version}",
        )
        blobs.release(self._database, job.payload)

    def _finish(self, job: Job) -> Job:
        try:
            model = self._train(job)
            return self._patiently(lambda: self._catalog.publish(job, model))
        except (Unavailable, Interrupted, jobs.Lost):
            raise
        except Crashed as cause:
            self._require_running()  # A signal to stop may have reached the child first.
            with self._database.write() as connection:
                return jobs.crash(connection, job, f"the training process {cause}")
        except Exception as error:
            refusal = as_refusal(error)
            with self._database.write() as connection:
                return jobs.fail(connection, job, str(refusal), refusal.code)

    def _train(self, job: Job) -> Model:
        limit = self._settings.job_timeout_seconds
        deadline = time.monotonic() + limit
        with Child(niceness=self._settings.training_niceness) as child:
            self._start(child, job)
            reported = None
            while (result := child.answer(_REPORT_SECONDS)) is None:
                self._require_running()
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
                            jobs.require_held(connection, job)
                    else:
                        with self._database.write() as connection:
                            jobs.report(
                                connection, job, latest["stage"], latest["fraction"], latest["kl"]
                            )
                        reported = latest
        return Model.from_bytes(result)

    def _start(self, child: Child, job: Job) -> None:
        with self._database.read() as connection:
            if job.payload is not None:
                child.start(job.kind, job.request, blobs.read(connection, job.payload))
                return
            row = versions.find(connection, models.find(connection, job.name))
            model = versions.load(connection, row).model
        child.start(job.kind, job.request, [model.to_bytes()])

    def _patiently(self, action: Callable[[], T]) -> T:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with suppress(Unavailable):
                return action()
            self._stopping.wait(1)
            self._require_running()
        return action()

    def _require_running(self) -> None:
        if self._stopping.is_set():
            raise Interrupted
