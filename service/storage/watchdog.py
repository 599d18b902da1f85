"""A PostgreSQL connection on which every call has a deadline.

The kernel of a frozen server, like a proxy whose server has gone, acknowledges every packet, so no
TCP timeout fires. PostgreSQL's own timeouts need a server that runs. So a watchdog thread shuts
down the socket of a call that is overdue, and the driver sees a lost connection.
"""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NoReturn, Self, cast

import psycopg

_TICK_SECONDS = 0.5  # This is fine enough for deadlines of several seconds.

_lock = threading.Lock()
_seconds_left: dict[socket.socket, float] = {}


class WatchedConnection(psycopg.Connection[Any]):
    """A connection on which a statement, commit or rollback fails after `timeout_seconds`."""

    timeout_seconds: float

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.cursor_factory = _Cursor

    def commit(self) -> None:
        with _deadline(self):
            super().commit()

    def rollback(self) -> None:
        with _deadline(self):
            super().rollback()


class _Cursor(psycopg.Cursor[Any]):
    def execute(self, *arguments: Any, **keywords: Any) -> Self:
        with _deadline(cast(WatchedConnection, self.connection)):
            return super().execute(*arguments, **keywords)

    def executemany(self, *arguments: Any, **keywords: Any) -> None:
        with _deadline(cast(WatchedConnection, self.connection)):
            super().executemany(*arguments, **keywords)


@contextmanager
def _deadline(connection: WatchedConnection) -> Iterator[None]:
    # The descriptor is duplicated, since the driver may close its own, and another file could then
    # take that number.
    with socket.socket(fileno=os.dup(connection.fileno())) as duplicate:
        with _lock:
            _start_watchdog()
            _seconds_left[duplicate] = connection.timeout_seconds
        try:
            yield
        except psycopg.OperationalError as error:
            if _seconds_left[duplicate] >= 0:
                raise
            connection.close()
            raise psycopg.OperationalError(
                f"no answer in {connection.timeout_seconds:g} s"
            ) from error
        finally:
            with _lock:
                del _seconds_left[duplicate]


@cache
def _start_watchdog() -> None:
    threading.Thread(target=_watch, name="watchdog", daemon=True).start()


def _watch() -> NoReturn:
    # Time is counted in turns of this loop, so a pause of this process is not blamed on the server.
    while True:
        time.sleep(_TICK_SECONDS)
        with _lock:
            for duplicate in _seconds_left:
                _seconds_left[duplicate] -= _TICK_SECONDS
                if _seconds_left[duplicate] < 0:
                    with suppress(OSError):
                        duplicate.shutdown(socket.SHUT_RDWR)
