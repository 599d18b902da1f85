"""A connection to PostgreSQL on which no call waits for ever.

The kernel of a frozen server, like a proxy whose server has gone, acknowledges every packet, so
no timeout of TCP's fires; and those of PostgreSQL need a server that runs. So a thread shuts down
the socket of a call that is overdue, and the driver sees a connection that was lost.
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

_TICK_SECONDS = 0.5  # Fine enough for deadlines of several seconds.

_lock = threading.Lock()
_seconds_left: dict[socket.socket, float] = {}


class WatchedConnection(psycopg.Connection[Any]):
    """Each statement, commit and rollback has `patience` seconds."""

    patience: float

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.cursor_factory = _Cursor

    def commit(self) -> None:
        with _watched(self):
            super().commit()

    def rollback(self) -> None:
        with _watched(self):
            super().rollback()


class _Cursor(psycopg.Cursor[Any]):
    def execute(self, *arguments: Any, **keywords: Any) -> Self:
        with _watched(cast(WatchedConnection, self.connection)):
            return super().execute(*arguments, **keywords)

    def executemany(self, *arguments: Any, **keywords: Any) -> None:
        with _watched(cast(WatchedConnection, self.connection)):
            super().executemany(*arguments, **keywords)


@contextmanager
def _watched(connection: WatchedConnection) -> Iterator[None]:
    # A copy, since the driver may close its descriptor, and another file then takes the number.
    with socket.socket(fileno=os.dup(connection.fileno())) as copy:
        with _lock:
            _start()
            _seconds_left[copy] = connection.patience
        try:
            yield
        except psycopg.OperationalError as error:
            if _seconds_left[copy] >= 0:
                raise
            connection.close()
            raise psycopg.OperationalError(f"no answer in {connection.patience:g} s") from error
        finally:
            with _lock:
                del _seconds_left[copy]


@cache
def _start() -> None:
    threading.Thread(target=_watch, name="watchdog", daemon=True).start()


def _watch() -> NoReturn:
    # Counted in turns of this loop, so that a pause of this process is not blamed on the server.
    while True:
        time.sleep(_TICK_SECONDS)
        with _lock:
            for copy in _seconds_left:
                _seconds_left[copy] -= _TICK_SECONDS
                if _seconds_left[copy] < 0:
                    with suppress(OSError):
                        copy.shutdown(socket.SHUT_RDWR)
