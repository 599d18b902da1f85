"""Reading the database from the event loop, with a deadline in case it does not answer."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

import anyio
import sqlalchemy as sa

from service.errors import Unavailable
from service.storage.database import Database

P = ParamSpec("P")
T = TypeVar("T")

# This leaves time to replace a dead connection, and is under the 10 s that many callers allow.
_READ_SECONDS = 8
PROBE_SECONDS = 4  # This is under the 5 s that a health check is given.


class DatabaseReader:
    def __init__(self, database: Database, seconds: float = _READ_SECONDS) -> None:
        self._database = database
        self._seconds = seconds

    async def __call__(
        self, read: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call `read` with a connection, in a thread."""

        def connect_and_read() -> T:
            with self._database.read() as connection:
                return read(connection, *args, **kwargs)

        with anyio.move_on_after(self._seconds):
            return await anyio.to_thread.run_sync(connect_and_read, abandon_on_cancel=True)
        raise Unavailable(f"the database has not answered in {self._seconds:g} s")
