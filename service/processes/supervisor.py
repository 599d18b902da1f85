"""The supervisor keeps the workers and API processes of `gp-distill serve` running."""

import io
import logging
import os
import selectors
import subprocess
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

from service.processes import spawning

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1  # A process is told within this time that the service is stopping.
_HEARTBEAT_SECONDS = 0.25  # Several heartbeats fit in the shortest timeout, which is a second.
_START_SECONDS = 120  # The first heartbeat may take this long, since a cold disk slows imports.
_RESTART_SECONDS = 1  # This pause keeps a process that cannot start from spinning.
_GRACE_SECONDS = 8  # A process gets this long to stop. Docker allows 10 s before it kills.


def new_id() -> str:
    """Return a new id for a process, so that it cannot be taken for the one that it replaces."""
    return uuid.uuid4().hex


@dataclass(frozen=True)
class Role:
    """A kind of supervised process.

    Attributes:
        module: the module to run. Its argument is a new id, and it must call `attach`.
        env: further variables. Settings go here, since any user can read a command line.
        descriptors: the open files that the process inherits.
        on_crash: a function that is called with the id of a process that did not end cleanly.
    """

    name: str
    module: str
    env: Mapping[str, str]
    descriptors: Sequence[int] = ()
    on_crash: Callable[[str], None] = lambda _: None


class Supervisor:
    """A context manager that keeps one process running for each of `roles`.

    A process is replaced when it dies, or sends no heartbeat for `timeout` seconds. A frozen
    process is killed because it may hold SQLite's lock, which nothing else can break.
    """

    def __init__(self, roles: Sequence[Role], timeout: float) -> None:
        self._timeout = timeout
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._keep_running, args=(role,)) for role in roles
        ]

    def __enter__(self) -> None:
        for thread in self._threads:
            thread.start()

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _keep_running(self, role: Role) -> None:
        while not self._stopping.is_set():
            try:
                self._run(role, new_id())
            except OSError as error:
                log.error("could not start a new %s: %s", role.name, error)
            self._stopping.wait(_RESTART_SECONDS)

    def _run(self, role: Role, name: str) -> None:
        process = spawning.spawn(role.module, name, env=role.env, descriptors=role.descriptors)
        assert process.stdout is not None
        with process.stdout as heartbeats:
            if self._watch(heartbeats.fileno()):
                spawning.close_stdin(process)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_GRACE_SECONDS)
                cause = None
            else:
                cause = f"was frozen for {self._timeout:g} s, and has been killed"
            process.kill()
            spawning.close_stdin(process)
        if status := process.wait():
            log.warning("%s=%s %s", role.name, name, cause or spawning.describe_exit(status))
            role.on_crash(name)

    def _watch(self, heartbeats: int) -> bool:
        """Return True once the process has ended or is to stop, or False once it has frozen."""
        # Time is counted in turns of this loop, so a pause of the whole machine is not a freeze.
        seconds_left = float(_START_SECONDS)
        selector = selectors.PollSelector()
        selector.register(heartbeats, selectors.EVENT_READ)
        while seconds_left > 0:
            if self._stopping.is_set():
                return True
            if not selector.select(_POLL_SECONDS):
                seconds_left -= _POLL_SECONDS
            elif os.read(heartbeats, io.DEFAULT_BUFFER_SIZE):
                seconds_left = self._timeout
            else:
                return True
        return False


def attach(stop: Callable[[], object]) -> None:
    """Connect this process to its supervisor.

    From now on it writes heartbeats to standard output, and calls `stop` when standard input is
    closed.
    """

    def send_heartbeats() -> NoReturn:
        while True:
            with suppress(BrokenPipeError):
                os.write(1, b".")
            time.sleep(_HEARTBEAT_SECONDS)

    def wait_for_stop() -> None:
        while os.read(0, io.DEFAULT_BUFFER_SIZE):
            pass
        stop()

    for target in (send_heartbeats, wait_for_stop):
        threading.Thread(target=target, name=target.__name__, daemon=True).start()
