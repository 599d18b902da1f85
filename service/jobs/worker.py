"""A worker: it takes jobs, sends heartbeats, and sweeps up after workers that have died."""

import logging
import os
import signal
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from service import logs, processes
from service.errors import Unavailable
from service.jobs import queue
from service.jobs.attempt import Attempt, Interrupted
from service.jobs.catalog import Catalog
from service.settings import Settings
from service.storage import blobs, idempotency, jobs, workers

log = logging.getLogger("service.jobs.worker")

_BEATS_PER_TIMEOUT = 6
_SWEEP_SECONDS = 1.0
_TIDY_SECONDS = 600
_WIND_DOWN_SECONDS = 3  # For an attempt to end its child, or to finish publishing.


def new_id() -> str:
    """Fresh for each start: a process that is starting must not pass for one that has died."""
    return uuid.uuid4().hex


class Worker:
    def __init__(self, settings: Settings, worker_id: str) -> None:
        self.id = worker_id
        self.stopping = threading.Event()
        self._timeout = settings.worker_timeout_seconds
        self._catalog = Catalog(settings)
        self._database = self._catalog.database
        self._attempt = Attempt(self._catalog, settings, self.stopping)
        self._under_way: set[threading.Event] = set()
        self._last_beat = time.monotonic()
        self._unbroken_since = -float("inf")

    def run(self) -> NoReturn:
        """Work until a signal or `stopping` says otherwise, then end the process."""
        for number in (signal.SIGTERM, signal.SIGINT):
            # From a thread, since a handler may interrupt the code that holds the event's lock.
            signal.signal(number, lambda *_: threading.Thread(target=self.stopping.set).start())
        self._beat()
        queue.consume(self._database, self.id, self._work)
        threading.Thread(target=self._keep_sweeping, name="sweeper", daemon=True).start()
        log.info("worker=%s is taking jobs from %s", self.id, self._database)
        while not self.stopping.wait(self._timeout / _BEATS_PER_TIMEOUT):
            try:
                self._beat()
            except Unavailable as error:
                log.warning("worker=%s sent no heartbeat: %s", self.id, error)
        self._leave()
        os._exit(0)  # A normal exit would wait for the steps that `_work` is holding open.

    def _work(self, job_id: str) -> None:
        with suppress(Interrupted), self._at_work():
            if not self.stopping.is_set():
                return self._attempt.run(job_id, self.id)
        # The step must not end, so that its workflow is still there for the next worker.
        threading.Event().wait()
        return None

    @contextmanager
    def _at_work(self) -> Iterator[None]:
        ended = threading.Event()
        self._under_way.add(ended)
        try:
            yield
        finally:
            self._under_way.remove(ended)
            ended.set()

    def _leave(self) -> None:
        queue.stop_consuming()
        for ended in self._under_way.copy():
            ended.wait(_WIND_DOWN_SECONDS)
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
        now = time.monotonic()
        if now - self._last_beat > self._timeout / 2:
            self._unbroken_since = now
        self._last_beat = now

    def _was_heard_throughout(self) -> bool:
        """If this worker could not be heard lately, the silence of others proves nothing."""
        now = time.monotonic()
        return (
            now - self._last_beat < self._timeout / 2 and now - self._unbroken_since > self._timeout
        )

    def _keep_sweeping(self) -> None:
        next_tidy = 0.0
        while not self.stopping.is_set():
            try:
                self._recover_from_dead_workers()
                self._fail_abandoned_jobs()
                if time.monotonic() > next_tidy:
                    next_tidy = time.monotonic() + _TIDY_SECONDS
                    blobs.collect(self._database)
                    with self._database.write() as connection:
                        idempotency.expire(connection)
                        workers.forget_the_dead(connection)
            except Unavailable:
                pass  # The heartbeat reports it.
            except Exception:
                log.exception("worker=%s could not sweep", self.id)
            self.stopping.wait(_SWEEP_SECONDS)

    def _recover_from_dead_workers(self) -> None:
        holders = self._catalog.queue.holders()
        with self._database.read() as connection:
            alive = workers.presumed_alive(connection, silent_too=not self._was_heard_throughout())
        for worker in holders - alive - {self.id}:
            with self._database.write() as connection:
                for job in jobs.running_on(connection, worker):
                    with suppress(jobs.Lost):
                        state = jobs.crash(connection, job, "its worker died").state
                        log.warning("job=%s is %s, since worker=%s died", job.id, state, worker)
            queue.recover(worker)

    def _fail_abandoned_jobs(self) -> None:
        with self._database.read() as connection:
            active = {job.id: job for job in jobs.active(connection)}
        for job_id, cause in self._catalog.queue.given_up(list(active)).items():
            with suppress(jobs.Lost), self._database.write() as connection:
                error = f"the queue gave up on this job ({cause}); submit it again"
                jobs.fail(connection, active[job_id], error, "abandoned")


def _run_supervised(worker_id: str) -> NoReturn:
    settings = Settings.load()
    logs.configure(settings.log_level)
    try:
        worker = Worker(settings, worker_id)
    except Unavailable as error:
        sys.exit(f"worker={worker_id} cannot start: {error}")
    processes.when_let_go(worker.stopping.set)
    worker.run()


if __name__ == "__main__":
    _run_supervised(sys.argv[1])
