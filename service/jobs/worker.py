"""A worker: it takes jobs, sends heartbeats, and sweeps up after workers that have died."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from distill.errors import DistillError
from service import logs
from service.errors import Unavailable
from service.jobs import queue, retention
from service.jobs.attempt import Attempt, Interrupted
from service.jobs.catalog import Catalog
from service.processes import supervisor
from service.processes.children import Children
from service.settings import Settings
from service.storage import jobs, workers
from service.storage.jobs import JobRow

log = logging.getLogger("service.jobs.worker")

_BEATS_PER_TIMEOUT = 6  # So that a few can be late before the worker counts as dead.
_GAP_SHARE = 1 / 2  # Of the timeout. A longer gap between beats is an outage, and not lateness.
_SWEEP_SECONDS = 1.0  # The most that a dead worker's job waits after it is known to be dead.
_TIDY_SECONDS = 60  # Retention counts in days, and each pass takes the write lock.
_WIND_DOWN_SECONDS = 3  # For an attempt to end its child, or to finish publishing.


class Worker:
    def __init__(self, settings: Settings, worker_id: str, stopping: threading.Event) -> None:
        self.id = worker_id
        self._stopping = stopping
        self._settings = settings
        self._timeout = settings.worker_timeout_seconds
        self._catalog = Catalog(settings)
        self._database = self._catalog.database
        self._trainers = Children("service.jobs.tasks", settings)
        self._attempt = Attempt(self._catalog, self._trainers, settings, stopping)
        self._under_way: dict[threading.Event, str] = {}
        self._last_beat = time.monotonic()
        self._unbroken_since = -float("inf")
        self._seconds_since_poll: Callable[[], float] = lambda: float("inf")

    def run(self) -> NoReturn:
        """Work until a signal or `stopping` says otherwise, then end the process."""
        for number in (signal.SIGTERM, signal.SIGINT):
            # From a thread, since a handler may interrupt the code that holds the event's lock.
            signal.signal(number, lambda *_: threading.Thread(target=self._stopping.set).start())
        self._beat()
        self._sweep()  # First, so that a job that was interrupted goes before those behind it.
        self._seconds_since_poll = queue.consume(self._database, self.id, self._work)
        self._beat()
        self._repeat(self._sweep, _SWEEP_SECONDS)
        self._repeat(lambda: retention.tidy(self._catalog, self._settings), _TIDY_SECONDS)
        log.info("worker=%s is taking jobs from %s", self.id, self._database)
        while not self._stopping.wait(self._timeout / _BEATS_PER_TIMEOUT):
            try:
                self._beat()
            except Unavailable as error:
                log.warning("worker=%s sent no heartbeat: %s", self.id, error)
        self._leave()
        os._exit(0)  # A normal exit would wait for the threads that `_work` is holding.

    def _work(self, job_id: str) -> None:
        ended = threading.Event()
        self._under_way[ended] = job_id
        try:
            self._attempt.run(job_id, self.id)
        except Interrupted:
            pass
        except Unavailable as error:
            log.warning("job=%s will be tried again: %s", job_id, error)
        finally:
            del self._under_way[ended]
            ended.set()
        if self._stopping.is_set():
            threading.Event().wait()  # Or the queue would hand over the next job.

    def _leave(self) -> None:
        for ended in self._under_way.copy():
            ended.wait(_WIND_DOWN_SECONDS)
        self._trainers.close()
        with suppress(Unavailable), self._database.write() as connection:
            for job in jobs.running_on(connection, self.id):
                with suppress(jobs.Lost):
                    jobs.put_back(connection, job)
                    log.info("job=%s is queued again, since its worker is stopping", job.id)
            workers.retire(connection, self.id)
        log.info("worker=%s has stopped", self.id)

    def _beat(self) -> None:
        with self._database.write() as connection:
            workers.beat(connection, self.id, self._timeout)
            if (left := self._timeout - self._seconds_since_poll()) > 0:
                workers.beat_intake(connection, self.id, left)
        now = time.monotonic()
        if now - self._last_beat > self._timeout * _GAP_SHARE:
            self._unbroken_since = now
        self._last_beat = now

    def _was_heard_throughout(self) -> bool:
        """If this worker could not be heard lately, the silence of others proves nothing."""
        now = time.monotonic()
        return (
            now - self._last_beat < self._timeout * _GAP_SHARE
            and now - self._unbroken_since > self._timeout
        )

    def _repeat(self, chore: Callable[[], None], seconds: float) -> None:
        def repeat() -> None:
            while not self._stopping.is_set():
                try:
                    chore()
                except Unavailable:
                    pass  # The heartbeat reports it.
                except Exception:
                    log.exception("worker=%s failed at a chore", self.id)
                self._stopping.wait(seconds)

        threading.Thread(target=repeat, daemon=True).start()

    def _sweep(self) -> None:
        """See to it that each unfinished job is in the queue, or in a live worker's hands."""
        with self._database.read() as connection:
            unfinished = jobs.active(connection)
        if not unfinished:
            return
        holders = self._catalog.queue.holders()
        with self._database.read() as connection:
            alive = workers.presumed_alive(connection, silent_too=not self._was_heard_throughout())
        own = set(self._under_way.copy().values())

        def is_in_hand(job_id: str, worker: str | None) -> bool:
            return job_id in own if worker == self.id else worker is None or worker in alive

        offered = {job_id for job_id, worker in holders if is_in_hand(job_id, worker)}
        for job in unfinished:
            if not (is_in_hand(job.id, job.worker) if job.worker else job.id in offered):
                self._queue_again(job)

    def _queue_again(self, job: JobRow) -> None:
        with suppress(jobs.Lost), self._database.write() as connection:
            if job.worker == self.id:  # The attempt lost the database before it could say so.
                job = jobs.put_back(connection, job)
            elif dead := job.worker:
                job = jobs.crash(connection, job, "its worker died")
                log.warning("job=%s worker=%s died, and the job is %s", job.id, dead, job.state)
            if job.active:
                self._catalog.queue.enqueue(connection, job)


def _run_supervised(worker_id: str) -> NoReturn:
    stopping = threading.Event()
    supervisor.supervised(stopping.set)
    settings = Settings.load()
    logs.configure(settings.log_level, settings.log_format)
    try:
        Worker(settings, worker_id, stopping).run()
    except DistillError as error:
        log.error("worker=%s cannot start: %s", worker_id, error)
        os._exit(1)


if __name__ == "__main__":
    _run_supervised(sys.argv[1])
