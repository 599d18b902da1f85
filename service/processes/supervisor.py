"""Keeps the processes of `gp-distill serve` running: its workers, and any further APIs."""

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

_WATCH_SECONDS = 0.1  # How soon a process is told that the service is stopping.
_PULSE_SECONDS = 0.25  # Several within the shortest timeout, of a second.
_START_SECONDS = 120  # Before the first pulse, since imports from a cold disk can take a minute.
_RESTART_SECONDS = 1  # So that one which cannot start does not spin.
_GRACE_SECONDS = 8  # Docker allows 10 before it kills.


def new_id() -> str:
    """Fresh for each start: a process that is starting must not pass for one that has died."""
    return uuid.uuid4().hex


@dataclass(frozen=True)
class Role:
    """`module` is run with a fresh id as its argument, and must call `supervised`.

    Attributes:
        env: settings travel this way, since anyone on the machine can read a command line.
        bury: called with the id of a process that did not end cleanly.
    """

    name: str
    module: str
    env: Mapping[str, str]
    descriptors: Sequence[int] = ()
    bury: Callable[[str], None] = lambda _: None


class Supervisor:
    """One process for each of `roles`, replaced when it dies or is silent for `timeout` seconds.

    A frozen process is killed because it may hold SQLite's lock, which nothing else can break.
    """

    def __init__(self, roles: Sequence[Role], timeout: float) -> None:
        self._timeout = timeout
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=self._keep, args=(role,)) for role in roles]

    def __enter__(self) -> None:
        for thread in self._threads:
            thread.start()

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _keep(self, role: Role) -> None:
        while not self._stopping.is_set():
            try:
                self._run(role, new_id())
            except OSError as error:
                log.error("could not start a new %s: %s", role.name, error)
            self._stopping.wait(_RESTART_SECONDS)

    def _run(self, role: Role, name: str) -> None:
        process = spawning.spawn(role.module, name, env=role.env, descriptors=role.descriptors)
        assert process.stdout is not None
        with process.stdout as pulse:
            if self._watch(pulse.fileno()):
                spawning.let_go(process)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_GRACE_SECONDS)
                cause = None
            else:
                cause = f"was frozen for {self._timeout:g} s, and has been killed"
            process.kill()
            spawning.let_go(process)
        if status := process.wait():
            log.warning("%s=%s %s", role.name, name, cause or spawning.describe_exit(status))
            role.bury(name)

    def _watch(self, pulse: int) -> bool:
        """Wait until the process ends or is to stop (true), or until its pulse does (false)."""
        # Counted in turns of this loop, so that a pause of the whole machine blames no one.
        left = float(_START_SECONDS)
        selector = selectors.PollSelector()
        selector.register(pulse, selectors.EVENT_READ)
        while left > 0:
            if self._stopping.is_set():
                return True
            if not selector.select(_WATCH_SECONDS):
                left -= _WATCH_SECONDS
            elif os.read(pulse, io.DEFAULT_BUFFER_SIZE):
                left = self._timeout
            else:
                return True
        return False


def supervised(stop: Callable[[], object]) -> None:
    """In a supervised process: send a pulse from now on, and call `stop` when told to."""

    def pulse() -> NoReturn:
        while True:
            with suppress(BrokenPipeError):
                os.write(1, b".")
            time.sleep(_PULSE_SECONDS)

    def watch() -> None:
        while os.read(0, io.DEFAULT_BUFFER_SIZE):
            pass
        stop()

    for target in (pulse, watch):
        threading.Thread(target=target, name=target.__name__, daemon=True).start()
