"""What the routes of one API process share."""

import asyncio
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar
from weakref import WeakValueDictionary

import anyio
import sqlalchemy as sa
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from distill import limits
from service.api.metrics import Metrics
from service.api.registry import Entry, Registry
from service.jobs.catalog import Catalog
from service.settings import Settings

P = ParamSpec("P")
T = TypeVar("T")

# Up to this size a body is quicker to parse on the event loop than to hand to a thread.
SMALL_BYTES = 8192
# And so is a prediction of up to this many points times outputs.
_SMALL_PREDICTION = 32
# Large calls take turns, so that their memory does not add up.
_LARGE_CALLS = 2


class Context:
    """`closing` is set when the server starts to shut down, to end requests that only wait."""

    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self.settings = settings
        self.catalog = catalog
        self.registry = Registry(catalog.database, settings)
        self.metrics = Metrics(catalog.database)
        self.closing = False
        self.observing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        # Apart from one another, so that checking an upload never holds up a large prediction.
        self.large_uploads = anyio.CapacityLimiter(_LARGE_CALLS)
        self._large_calls = anyio.CapacityLimiter(_LARGE_CALLS)

    @staticmethod
    def of(request: Request) -> "Context":
        context: Context = request.app.state.context
        return context

    async def query(
        self, read: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call `read` with a connection, off the event loop."""

        def connected() -> T:
            with self.catalog.database.read() as connection:
                return read(connection, *args, **kwargs)

        return await run_in_threadpool(connected)

    async def compute(self, work: Callable[[], T], *, large: bool) -> T:
        return await anyio.to_thread.run_sync(work, limiter=self._large_calls) if large else work()

    async def predict(self, entry: Entry, work: Callable[[], T], *, points: int, kind: object) -> T:
        """Run a model's `work` where it holds up no one. Each `kind` is slow the first time."""
        if points * len(entry.loaded.model.output_names) > _SMALL_PREDICTION:
            return await self.compute(work, large=True)
        if kind in entry.warm:
            return work()
        result = await run_in_threadpool(work)
        entry.warm.add(kind)
        return result

    def require_answerable(self, values: int) -> None:
        advice = "Ask for less at a time, or raise DISTILL_MAX_ANSWER_VALUES."
        limits.require(values, self.settings.max_answer_values, "values in the answer", advice)
