"""One attempt at a job: claim it, train in a child process, publish."""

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
from service.processes.children import Children, Crashed
from service.settings import Settings
from service.storage import blobs, jobs, models, versions
from service.storage.jobs import JobRow

log = logging.getLogger(__name__)

T = TypeVar("T")

_REPORT_SECONDS = 0.25  # Often enough for a progress bar, and for a cancelling to feel prompt.
# How long an attempt waits for the database before it is given up, to be made again.
_PATIENCE_SECONDS = 300
_PAUSE_SECONDS = 2  # Between those tries, each of which is logged.


class Interrupted(Exception):
    """The worker is stopping."""


class Attempt:
    def __init__(
        self, catalog: Catalog, trainers: Children, settings: Settings, stopping: threading.Event
    ) -> None:
        self._trainers = trainers
        self._catalog = catalog
        self._database = catalog.database
        self._settings = settings
        self._stopping = stopping

    def run(self, job_id: str, worker: str) -> None:
        """Return once the job has ended, or is no longer this worker's."""
        try:
            while (job := self._finish(self._claim(job_id, worker))).active:
                pass
        except jobs.Lost:
            log.info("job=%s has ended elsewhere, or gone to another worker", job_id)
            return
        outcome = job.error or f"version {job.version}"
        log.info("job=%s model=%s %s: %s", job.id, job.name, job.state, outcome)
        self._catalog.discard_uploads()

    def _claim(self, job_id: str, worker: str) -> JobRow:
        self._require_running()
        with self._database.write() as connection:
            job = jobs.claim(connection, job_id, worker)
        log.info(
            "job=%s model=%s worker=%s began attempt %d", job.id, job.name, worker, job.attempt
        )
        return job

    def _finish(self, job: JobRow) -> JobRow:
        try:
            publish = partial(self._catalog.publish, job, self._train(job))
            return self._patiently(job, publish, "is trained, and waits to be published")
        except (Unavailable, Interrupted, jobs.Lost):
            raise
        except Crashed as cause:
            self._require_running()  # A signal to stop may have reached the child first.
            log.warning("job=%s its training process %s", job.id, cause)
            with self._database.write() as connection:
                return jobs.crash(connection, job, f"the training process {cause}")
        except Exception as error:
            refusal = as_refusal(error, job.id)
            with self._database.write() as connection:
                return jobs.fail(connection, job, str(refusal), refusal.code)

    def _train(self, job: JobRow) -> HostedModel:
        limit = self._settings.job_timeout_seconds
        deadline = time.monotonic() + limit
        with self._trainers.borrow() as child:
            child.start(job.kind, job.request, self._content(job), job.id)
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
        return HostedModel.from_bytes(result[1])

    def _content(self, job: JobRow) -> Iterator[bytes]:
        """What the job is to distil: its upload, or the serving version."""

        def piece(position: int) -> bytes:
            with self._database.read() as connection:
                if job.payload is not None:
                    return blobs.chunk(connection, job.payload, position)
                if position:
                    return b""
                row = versions.find(connection, models.find(connection, job.name))
                model = versions.load(connection, row).model
            return model.to_bytes()

        pieces = (self._patiently(job, partial(piece, i), "waits for its data") for i in count())
        return takewhile(bool, pieces)

    def _patiently(self, job: JobRow, action: Callable[[], T], state: str) -> T:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return action()
            except Unavailable as error:
                if time.monotonic() > deadline:
                    raise
                log.warning("job=%s %s: %s", job.id, state, error)
            self._stopping.wait(_PAUSE_SECONDS)
            self._require_running()

    def _require_running(self) -> None:
        if self._stopping.is_set():
            raise Interrupted
