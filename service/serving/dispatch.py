"""Runs each call on the event loop, in a thread or in a helper process, by its estimated cost.

The estimate is made before any of the work, so that a costly call never delays cheap ones.
"""

import math
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import anyio

from service.processes.children import Child, Facts
from service.processes.helpers import Helpers, ask
from service.serving import kinds, limiters
from service.serving.cache import Entry
from service.serving.calls import Answer, Call
from service.serving.limiters import Limiters
from service.serving.registry import Registry
from service.serving.scanning import scan_body
from service.serving.tensors import Floats

# A `ScopeFactory` returns a context manager that cancels its block once no one waits for the call's
# answer.
ScopeFactory: TypeAlias = Callable[[], AbstractAsyncContextManager[None]]


@dataclass(frozen=True)
class Dispatcher:
    """Answers calls. Use it only from the event loop.

    Attributes:
        max_answer_values: the most numbers that one answer may hold.
        wait_for_space: waits until one more large answer may be held in memory.
    """

    registry: Registry
    helpers: Helpers
    limiters: Limiters
    max_answer_values: int
    wait_for_space: Callable[[], Awaitable[None]]

    async def answer(
        self, kind: str, chunks: list[bytes], details: Facts, cancel_scope: ScopeFactory
    ) -> Answer:
        """Answer the call in `chunks`. `kinds.read` describes `kind` and `details`."""
        if sum(map(len, chunks)) <= limiters.THREAD_BYTES:
            answer, seconds = await self._answer_locally(
                kind, b"".join(chunks), details, cancel_scope
            )
            if answer is not None:
                return answer
        elif kind in kinds.SEARCHES:
            seconds = math.inf
        else:
            seconds = await self._estimate(kind, chunks, details)
        if kind in kinds.SEARCHES:
            limiter = self.limiters.suggestions
        elif seconds <= limiters.LARGE_SECONDS:
            limiter = self.limiters.large_calls
        else:
            limiter = self.limiters.long_calls
        work = partial(self._answer_in_helper, {"kind": kind, "details": details}, chunks)
        async with cancel_scope():
            return await self.helpers.run(work, limiter)

    async def _answer_locally(
        self, kind: str, content: bytes, details: Facts, cancel_scope: ScopeFactory
    ) -> tuple[Answer | None, float]:
        """Return the answer, or None if it is too costly for this process, and its seconds."""
        # Checking a search can take long, however short its body is.
        small = len(content) <= limiters.LOOP_BYTES and kind not in kinds.SEARCHES
        if small:
            call = kinds.read(kind, content, details)
        else:
            call = await self.limiters.in_thread(partial(kinds.read, kind, content, details))
        entry = await self.registry.get(call.model, call.version)
        model = entry.loaded.model
        x = (
            call.points(model)
            if small
            else await self.limiters.in_thread(partial(call.points, model))
        )
        values, seconds = entry.cost(call, x, self.max_answer_values)
        if values > limiters.THREAD_VALUES or seconds > limiters.THREAD_SECONDS:
            return None, seconds
        warm = entry.is_warm(call.graph, x)
        # A call with more points may need another graph, which must not be built on the loop.
        few = x.size <= entry.costs.few_points * x.shape[-1]
        if warm and few and seconds <= limiters.LOOP_SECONDS:
            return call.answer(model, entry.loaded.row.version, x), seconds
        async with cancel_scope():
            if not warm:
                # The lock keeps several callers from each building the same graph.
                async with entry.warming:
                    if not entry.is_warm(call.graph, x):
                        return await self._answer_cold(entry, call, x), seconds
            work = partial(call.answer, model, entry.loaded.row.version, x)
            return await self.limiters.in_thread(work), seconds

    async def _answer_cold(self, entry: Entry, call: Call, x: Floats) -> Answer:
        """Answer a call that has to build a graph first, and record that graph in the cache."""
        model = entry.loaded.model
        work = partial(call.answer, model, entry.loaded.row.version, x)
        answer = await anyio.to_thread.run_sync(work, limiter=self.limiters.warming)
        # The cache may have dropped this model's graphs in the meantime.
        if entry.loaded.model is model:
            self.registry.cache.record_graph(entry, call.graph, outside=bool(answer.outside))
        return answer

    async def _estimate(self, kind: str, chunks: list[bytes], details: Facts) -> float:
        """Estimate a large call's seconds without parsing it. They are infinite if that fails."""
        if (
            scanned := await self.limiters.in_thread(partial(scan_body, kind, chunks, details))
        ) is None:
            return math.inf
        model = (await self.registry.get(scanned.call.model, scanned.call.version)).loaded.model
        if (shape := scanned.shape(model)) is None:
            return math.inf
        return scanned.call.cost(model, shape, self.max_answer_values).seconds

    def _answer_in_helper(self, call: Facts, chunks: list[bytes], helper: Child) -> Answer:
        """Have `helper` parse a call, send it the model if it lacks that, and have it answer.

        This runs in a thread.
        """
        target, _ = ask(helper, "read", call, chunks)
        chunks.clear()  # The body is freed in this thread, since that would block the event loop.
        entry = anyio.from_thread.run(
            self._entry_when_space_is_free, target["model"], target["version"]
        )
        loaded = entry.loaded
        version = loaded.row.version
        file = [] if version in target["held"] else [loaded.model.to_bytes()]
        facts, body = ask(
            helper, "answer", {"version": version, "limit": self.max_answer_values}, file
        )
        return Answer(body, **facts)

    async def _entry_when_space_is_free(self, name: str, version: int | None) -> Entry:
        await self.wait_for_space()
        return await self.registry.get(name, version)
