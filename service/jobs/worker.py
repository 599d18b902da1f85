"""The worker process: it runs jobs, sends heartbeats, and recovers the jobs of dead workers."""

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
from service.jobs.attempt import Interrupted, JobRunner
from service.jobs.catalog import Catalog
from service.processes import supervisor
from service.processes.children import ChildPool
from service.settings import Settings
from service.storage import jobs, workers
from service.storage.jobs import JobRow

log = logging.getLogger("service.jobs.worker")

_HEARTBEATS_PER_TIMEOUT = 6  # A few heartbeats can be late before the worker counts as dead.
_OUTAGE_SHARE = 1 / 2  # A gap between heartbeats above this share of the timeout is an outage.
_RECOVERY_SECONDS = 1.0  # A job waits this long at most once its worker is known to be dead.
_RETENTION_SECONDS = 60  # Retention counts in days, and each pass takes the write lock.
_SHUTDOWN_SECONDS = 3  # An attempt gets this long to end its child, or to finish publishing.


class Worker:
    def __init__(self, settings: Settings, worker_id: str, stopping: threading.Event) -> None:
        self.id = worker_id
        self._stopping = stopping
        self._settings = settings
        self._timeout = settings.worker_timeout_seconds
        self._catalog = Catalog(settings)
        self._database = self._catalog.database
        self._trainers = ChildPool("service.jobs.tasks", settings)
        self._runner = JobRunner(self._catalog, self._trainers, settings, stopping)
        # This maps the event that each call of `_run_job` sets on return to the id of its job.
        self._running: dict[threading.Event, str] = {}
        self._last_heartbeat = time.monotonic()
        self._last_outage_end = -float("inf")

    def run(self) -> NoReturn:
        """Run jobs until a signal arrives or `stopping` is set, and then end the process."""
        for number in (signal.SIGTERM, signal.SIGINT):
            # A thread sets the event, since a handler may interrupt the code that holds its lock.
            signal.signal(number, lambda *_: threading.Thread(target=self._stopping.set).start())
        self._send_heartbeat()
        dead_workers = self._requeue_stalled_jobs()
        queue.start_consuming(self._database, self.id, self._run_job, dead_workers)
        self._send_heartbeat()
        self._repeat(lambda: queue.recover(self._requeue_stalled_jobs()), _RECOVERY_SECONDS)
        self._repeat(lambda: retention.apply(self._catalog, self._settings), _RETENTION_SECONDS)
        log.info("worker=%s is taking jobs from %s", self.id, self._database)
        while not self._stopping.wait(self._timeout / _HEARTBEATS_PER_TIMEOUT):
            try:
                self._send_heartbeat()
            except Unavailable as error:
                log.warning("worker=%s sent no heartbeat: %s", self.id, error)
        self._shut_down()
        os._exit(0)  # A normal exit would wait for the threads that are blocked in `_run_job`.

    def _run_job(self, job_id: str) -> None:
        ended = threading.Event()
        self._running[ended] = job_id
        try:
            self._runner.run(job_id, self.id)
        except Interrupted:
            pass
        except Unavailable as error:
            log.warning("job=%s will be tried again: %s", job_id, error)
        finally:
            del self._running[ended]
            ended.set()
        if self._stopping.is_set():
            # Block until the process ends. On a return DBOS would mark the workflow as finished,
            # and give this worker the next job.
            threading.Event().wait()

    def _shut_down(self) -> None:
        """Put this worker's jobs back in the queue, and tell the other workers that it is gone."""
        for ended in self._running.copy():
            ended.wait(_SHUTDOWN_SECONDS)
        self._trainers.close()
        with suppress(Unavailable), self._database.write() as connection:
            for job in jobs.running_on(connection, self.id):
                with suppress(jobs.ClaimLost):
                    jobs.requeue(connection, job)
                    log.info("job=%s is queued again, since its worker is stopping", job.id)
            workers.mark_stopped(connection, self.id)
        log.info("worker=%s has stopped", self.id)

    def _send_heartbeat(self) -> None:
        with self._database.write() as connection:
            workers.record_heartbeat(connection, self.id, self._timeout)
        now = time.monotonic()
        if now - self._last_heartbeat > self._timeout * _OUTAGE_SHARE:
            self._last_outage_end = now
        self._last_heartbeat = now

    def _had_recent_outage(self) -> bool:
        """Return whether this worker's own heartbeats were interrupted within the last timeout.

        The database was then probably down, so the missing heartbeats of others prove nothing.
        """
        now = time.monotonic()
        return (
            now - self._last_heartbeat >= self._timeout * _OUTAGE_SHARE
            or now - self._last_outage_end <= self._timeout
        )

    def _repeat(self, task: Callable[[], None], seconds: float) -> None:
        """Call `task` in a thread, with a pause of `seconds` between calls, until the stop."""

        def repeat() -> None:
            while not self._stopping.is_set():
                try:
                    task()
                except Unavailable:
                    pass  # The heartbeat logs the outage.
                except Exception:
                    log.exception("worker=%s failed at a periodic task", self.id)
                self._stopping.wait(seconds)

        threading.Thread(target=repeat, daemon=True).start()

    def _requeue_stalled_jobs(self) -> set[str]:
        """Requeue each unfinished job that no live worker is running and no workflow will start.

        Return the dead workers that still hold workflows, for DBOS to recover. The jobs' rows are
        requeued first, so that the recovered workflows can claim them.
        """
        with self._database.read() as connection:
            unfinished = jobs.active(connection)
        if not unfinished:
            return set()
        workflows = self._catalog.queue.list_unfinished()
        with self._database.read() as connection:
            alive = workers.list_alive(connection, include_overdue=self._had_recent_outage())
        alive.add(self.id)
        running_here = set(self._running.copy().values())

        def is_abandoned_here(job_id: str, worker: str | None) -> bool:
            """Return whether this worker took the job, but then failed or lost the database."""
            return worker == self.id and job_id not in running_here

        with_workflow = {w.job_id for w in workflows if not is_abandoned_here(w.job_id, w.worker)}
        for job in unfinished:
            has_workflow = job.id in with_workflow
            if job.worker is None:
                stalled = not has_workflow
            else:
                stalled = job.worker not in alive or is_abandoned_here(job.id, job.worker)
            if stalled:
                self._requeue(job, has_workflow=has_workflow)
        return {workflow.worker for workflow in workflows if workflow.worker is not None} - alive

    def _requeue(self, job: JobRow, *, has_workflow: bool) -> None:
        worker = job.worker
        with suppress(jobs.ClaimLost), self._database.write() as connection:
            if worker == self.id:
                job = jobs.requeue(connection, job)
            elif worker is not None:
                job = jobs.record_crash(connection, job, "its worker died")
                log.warning("job=%s worker=%s died, and the job is %s", job.id, worker, job.state)
            if job.active and not has_workflow:
                self._catalog.queue.enqueue(connection, job)


def _run_supervised(worker_id: str) -> NoReturn:
    stopping = threading.Event()
    supervisor.attach(stopping.set)
    settings = Settings.load()
    logs.configure(settings.log_level, settings.log_format)
    try:
        Worker(settings, worker_id, stopping).run()
    except DistillError as error:
        log.error("worker=%s cannot start: %s", worker_id, error)
        os._exit(1)


if __name__ == "__main__":
    _run_supervised(sys.argv[1])
