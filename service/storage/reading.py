"""Reading the database from the event loop, which gives up on one that does not answer."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

import anyio
import sqlalchemy as sa

from service.errors import Unavailable
from service.storage.database import Database

P = ParamSpec("P")
T = TypeVar("T")

_READ_SECONDS = 8  # Time to replace a dead connection, and under the 10 that many callers allow.
PROBE_SECONDS = 4  # Under the 5 that a health check is given.


class DatabaseReader:
    def __init__(self, database: Database, seconds: float = _READ_SECONDS) -> None:
        self._database, self._seconds = database, seconds

    async def __call__(
        self, read: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call `read` with a connection, in a thread."""

        def connected() -> T:
            with self._database.read() as connection:
                return read(connection, *args, **kwargs)

        with anyio.move_on_after(self._seconds):
            return await anyio.to_thread.run_sync(connected, abandon_on_cancel=True)
        raise Unavailable(f"the database has not answered in {self._seconds:g} s")
