"""What the routes of one API process share."""

import asyncio
import math
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

import anyio
from starlette.requests import Request

from service.api.changes import Changes
from service.api.metrics import Metrics
from service.api.plotter import Plotter
from service.api.reading import Reader
from service.api.registry import Registry
from service.api.traffic import Traffic
from service.children import Children
from service.jobs.catalog import Catalog
from service.settings import Settings

T = TypeVar("T")

# Up to this size a body is quicker to parse on the event loop than to hand to a thread.
SMALL_BYTES = 8192
# Large calls take turns, so that their memory does not add up.
_AT_A_TIME = 2
_PROBE_SECONDS = 4  # Under the 5 that a health check is given.


class Context:
    """`shared` is a folder that this process shares with the others on its port, if there are any.

    Attributes:
        query: reads the database, and `probe` does so with less patience.
        closes_at: once the server is shutting down, the moment at which calls are given up.
    """

    def __init__(self, settings: Settings, catalog: Catalog, shared: Path | None = None) -> None:
        self.settings = settings
        self.catalog = catalog
        self.query, self.probe = Reader(catalog.database), Reader(catalog.database, _PROBE_SECONDS)
        changes = Changes(shared / "changes") if shared else None
        self.registry = Registry(catalog.database, settings, changes)
        self.metrics = Metrics(shared)
        self.traffic = Traffic(settings)
        self.helpers = Children("service.api.helper", settings)
        self.plotter = Plotter()
        self.closes_at = math.inf
        self.observing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        # Apart from one another and from the threads that wait for the database, so that no kind
        # of work can hold up another.
        self.large_uploads = anyio.CapacityLimiter(_AT_A_TIME)
        self.large_calls = anyio.CapacityLimiter(_AT_A_TIME)
        self.long_calls = anyio.CapacityLimiter(_AT_A_TIME)
        self.warming = anyio.CapacityLimiter(_AT_A_TIME)
        self._computing = anyio.CapacityLimiter(2 * _AT_A_TIME)

    @staticmethod
    def of(request: Request) -> "Context":
        context: Context = request.scope["app"].state.context
        return context

    @property
    def closing(self) -> bool:
        return self.closes_at < math.inf

    async def in_thread(self, work: Callable[[], T]) -> T:
        """For `work` that does not wait for the database."""
        return await anyio.to_thread.run_sync(work, limiter=self._computing)
