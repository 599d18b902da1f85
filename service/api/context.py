"""What the routes of one API process share."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar
from weakref import WeakValueDictionary

import anyio
import sqlalchemy as sa
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from service.api.changes import Changes
from service.api.metrics import Metrics
from service.api.plotter import Plotter
from service.api.registry import Registry
from service.children import Children
from service.jobs.catalog import Catalog
from service.settings import Settings

P = ParamSpec("P")
T = TypeVar("T")

# Up to this size a body is quicker to parse on the event loop than to hand to a thread.
SMALL_BYTES = 8192
# Large calls take turns, so that their memory does not add up.
_AT_A_TIME = 2


class Context:
    """`shared` is a folder that this process shares with the others on its port, if there are any.

    Attributes:
        closing: set when the server starts to shut down, to end requests that only wait.
    """

    def __init__(self, settings: Settings, catalog: Catalog, shared: Path | None = None) -> None:
        self.settings = settings
        self.catalog = catalog
        changes = Changes(shared / "changes") if shared else None
        self.registry = Registry(catalog.database, settings, changes)
        self.metrics = Metrics(catalog.database, shared)
        self.helpers = Children("service.api.helper", settings)
        self.plotter = Plotter(self.helpers)
        self.closing = False
        self.observing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        # Apart from one another and from the threads that wait for the database, so that no kind
        # of work can hold up another.
        self.large_uploads = anyio.CapacityLimiter(_AT_A_TIME)
        self.large_calls = anyio.CapacityLimiter(_AT_A_TIME)
        self._computing = anyio.CapacityLimiter(2 * _AT_A_TIME)

    @staticmethod
    def of(request: Request) -> "Context":
        context: Context = request.scope["app"].state.context
        return context

    async def query(
        self, read: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call `read` with a connection, off the event loop."""

        def connected() -> T:
            with self.catalog.database.read() as connection:
                return read(connection, *args, **kwargs)

        return await run_in_threadpool(connected)

    async def in_thread(self, work: Callable[[], T]) -> T:
        """For `work` that does not wait for the database."""
        return await anyio.to_thread.run_sync(work, limiter=self._computing)
