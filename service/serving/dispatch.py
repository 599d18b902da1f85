"""Runs each call where it holds up no other: on the event loop, in a thread, or in a helper.

Which of them is decided by an estimate of the call's cost, made before any of its work.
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
from service.serving import calls, lanes
from service.serving.cache import Entry
from service.serving.calls import Answer, Call
from service.serving.lanes import Lanes
from service.serving.outline import outline
from service.serving.registry import Registry
from service.serving.tensors import Floats

# Gives a block that is cancelled once no one waits for the call's answer.
Attended: TypeAlias = Callable[[], AbstractAsyncContextManager[None]]


@dataclass(frozen=True)
class Dispatcher:
    """To be used from the event loop only.

    Attributes:
        most_values: the numbers that one answer may hold.
        room_for_answer: returns when one more large answer may be held in memory.
    """

    registry: Registry
    helpers: Helpers
    lanes: Lanes
    most_values: int
    room_for_answer: Callable[[], Awaitable[None]]

    async def answer(
        self, kind: str, pieces: list[bytes], details: Facts, attended: Attended
    ) -> Answer:
        """Answer the call of this `kind` whose bytes are `pieces`."""
        if sum(map(len, pieces)) <= lanes.THREAD_BYTES:
            answer, seconds = await self._here(kind, b"".join(pieces), details, attended)
            if answer is not None:
                return answer
        else:
            seconds = math.inf if kind == "suggest" else await self._estimate(kind, pieces, details)
        lane = self.lanes.large_calls if seconds <= lanes.LARGE_SECONDS else self.lanes.long_calls
        lane = self.lanes.suggestions if kind == "suggest" else lane
        work = partial(self._in_helper, {"kind": kind, "details": details}, pieces)
        async with attended():
            return await self.helpers.run(work, lane)

    async def _here(
        self, kind: str, content: bytes, details: Facts, attended: Attended
    ) -> tuple[Answer | None, float]:
        """The answer, unless it is too costly to make in this process, and its cost in seconds."""
        small = len(content) <= lanes.LOOP_BYTES
        if small:
            call = calls.read(kind, content, details)
        else:
            call = await self.lanes.in_thread(partial(calls.read, kind, content, details))
        entry = await self.registry.get(call.model, call.version)
        model = entry.loaded.model
        x = call.points(model) if small else await self.lanes.in_thread(partial(call.points, model))
        values, seconds = entry.cost(call, x, self.most_values)
        if values > lanes.THREAD_VALUES or seconds > lanes.THREAD_SECONDS:
            return None, seconds
        warm = entry.is_warm(call.graph, x)
        few = x.size <= entry.costs.few_points * x.shape[-1]  # More may need a graph of their own.
        if warm and few and seconds <= lanes.LOOP_SECONDS:
            return call.answer(model, entry.loaded.row.version, x), seconds
        async with attended():
            if not warm:
                async with entry.warming:  # Or each of several callers would build the same graph.
                    if not entry.is_warm(call.graph, x):
                        return await self._warming(entry, call, x), seconds
            work = partial(call.answer, model, entry.loaded.row.version, x)
            return await self.lanes.in_thread(work), seconds

    async def _warming(self, entry: Entry, call: Call, x: Floats) -> Answer:
        model = entry.loaded.model
        work = partial(call.answer, model, entry.loaded.row.version, x)
        answer = await anyio.to_thread.run_sync(work, limiter=self.lanes.warming)
        if entry.loaded.model is model:  # Unless it has been made to give up its graphs meanwhile.
            self.registry.cache.note_run(entry, call.graph, outside=bool(answer.outside))
        return answer

    async def _estimate(self, kind: str, pieces: list[bytes], details: Facts) -> float:
        """A large call's seconds. One that cannot be sized counts as long."""
        if (known := await self.lanes.in_thread(partial(outline, kind, pieces, details))) is None:
            return math.inf
        model = (await self.registry.get(known.call.model, known.call.version)).loaded.model
        if (shape := known.shape(model)) is None:
            return math.inf
        return known.call.cost(model, shape, self.most_values).seconds

    def _in_helper(self, call: Facts, pieces: list[bytes], helper: Child) -> Answer:
        named, _ = ask(helper, "read", call, pieces)
        pieces.clear()  # Here, since freeing them would hold up the event loop.
        entry = anyio.from_thread.run(self._when_there_is_room, named["model"], named["version"])
        version, model = entry.loaded.row.version, entry.loaded.model
        file = [] if version in named["held"] else [model.to_bytes()]
        facts, body = ask(helper, "answer", {"version": version, "limit": self.most_values}, file)
        return Answer(body, **facts)

    async def _when_there_is_room(self, name: str, version: int | None) -> Entry:
        await self.room_for_answer()
        return await self.registry.get(name, version)
