"""Keeps the workers of `gp-distill serve` running, each in a process of its own."""

import logging
import subprocess
import threading
from contextlib import suppress

from service import processes
from service.errors import Unavailable
from service.jobs.worker import new_id
from service.settings import Settings
from service.storage import workers
from service.storage.database import Database

log = logging.getLogger(__name__)

_WATCH_SECONDS = 0.1
_RESTART_SECONDS = 1
_GRACE_SECONDS = 8  # Docker allows 10 before it kills.


class Supervisor:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._database = database
        # Through the environment, since anyone on the machine can read a command line.
        self._env = {"DISTILL_DATABASE": settings.database_url}
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=self._keep_one) for _ in range(settings.workers)]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _keep_one(self) -> None:
        while not self._stopping.is_set():
            worker = new_id()
            process = processes.spawn("service.jobs.worker", worker, env=self._env)
            while process.poll() is None and not self._stopping.wait(_WATCH_SECONDS):
                pass
            processes.let_go(process)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
            process.kill()
            if status := process.wait():
                log.warning("worker=%s %s", worker, processes.describe_exit(status))
                with suppress(Unavailable), self._database.write() as connection:
                    workers.retire(connection, worker)
            self._stopping.wait(_RESTART_SECONDS)
