"""Runs each call where it holds up no other: on the event loop, in a thread, or in a helper.

Which of them is decided by an estimate of the call's cost, made before any of its work.
"""

import asyncio
import math
from functools import partial
from typing import Any

import anyio
from starlette.requests import Request
from starlette.responses import Response

from service.api import calls, tensors
from service.api.cache import Entry
from service.api.calls import Answer, Call
from service.api.context import SMALL_BYTES, Context
from service.api.outline import outline
from service.api.tensors import Floats
from service.api.waiting import ask, attended, with_helper
from service.children import Child, Facts

# The longest call for the event loop, for a thread, which cannot be stopped, and for the helpers
# that are kept free of long calls.
_LOOP_SECONDS, _THREAD_SECONDS, _LARGE_SECONDS = 0.002, 0.25, 10
# Beyond either of these, JSON would hold the interpreter lock for more than about a millisecond.
_THREAD_BYTES, _THREAD_VALUES = 2**18, 2**15
_ROOM_POLL_SECONDS = 0.05


async def respond(request: Request, kind: str, pieces: list[bytes], **details: Any) -> Response:
    """Answer the call of this `kind` whose bytes are `pieces`."""
    context, size = Context.of(request), sum(map(len, pieces))
    answer: Answer | None = None
    if size <= _THREAD_BYTES:
        answer, seconds = await _here(request, kind, b"".join(pieces), details)
    else:
        seconds = await _estimate(context, kind, pieces, details)
    if answer is None:
        lane = context.large_calls if seconds <= _LARGE_SECONDS else context.long_calls
        work = partial(_in_helper, context, {"kind": kind, "details": details}, pieces)
        async with attended(request):
            answer = await with_helper(context, work, lane)
    context.metrics.count_points(answer.points, answer.outside)
    if answer.json_bytes is None:
        return Response(answer.body, media_type="application/json")
    length = {tensors.HEADER_LENGTH: str(answer.json_bytes)}
    return Response(answer.body, media_type="application/octet-stream", headers=length)


async def _here(
    request: Request, kind: str, content: bytes, details: Facts
) -> tuple[Answer | None, float]:
    """The answer, unless it is too costly to make in this process, and its cost in seconds."""
    context, small = Context.of(request), len(content) <= SMALL_BYTES
    read = partial(calls.read, kind, content, details)
    call = read() if small else await context.in_thread(read)
    entry = await context.registry.get(call.model, call.version)
    model = entry.loaded.model
    encode = partial(call.points, model)
    x = encode() if small else await context.in_thread(encode)
    values, seconds = call.cost(model, x.shape, context.settings.max_answer_values)
    if values > _THREAD_VALUES or seconds > _THREAD_SECONDS:
        return None, seconds
    warm = entry.is_warm(call.graph, x)
    if warm and seconds <= _LOOP_SECONDS:
        return call.answer(model, entry.loaded.row.version, x), seconds
    async with attended(request):
        if not warm:
            async with entry.warming:  # Or each of several callers would build the same graph.
                if not entry.is_warm(call.graph, x):
                    return await _warming(context, entry, call, x), seconds
        work = partial(call.answer, model, entry.loaded.row.version, x)
        return await context.in_thread(work), seconds


async def _warming(context: Context, entry: Entry, call: Call, x: Floats) -> Answer:
    model = entry.loaded.model
    work = partial(call.answer, model, entry.loaded.row.version, x)
    answer = await anyio.to_thread.run_sync(work, limiter=context.warming)
    if entry.loaded.model is model:  # Unless it has been made to give up its graphs meanwhile.
        context.registry.cache.note_run(entry, call.graph, outside=bool(answer.outside))
    return answer


async def _estimate(context: Context, kind: str, pieces: list[bytes], details: Facts) -> float:
    """A large call's seconds. One that cannot be sized counts as long."""
    if (known := await context.in_thread(partial(outline, kind, pieces, details))) is None:
        return math.inf
    model = (await context.registry.get(known.call.model, known.call.version)).loaded.model
    if (shape := known.shape(model)) is None:
        return math.inf
    return known.call.cost(model, shape, context.settings.max_answer_values).seconds


def _in_helper(context: Context, call: Facts, pieces: list[bytes], helper: Child) -> Answer:
    named, _ = ask(helper, "read", call, pieces)
    pieces.clear()  # Here, since freeing them would hold up the event loop.
    entry = anyio.from_thread.run(_when_there_is_room, context, named["model"], named["version"])
    loaded = entry.loaded
    file = [] if loaded.row.version in named["held"] else [loaded.model.to_bytes()]
    request = {"version": loaded.row.version, "limit": context.settings.max_answer_values}
    facts, body = ask(helper, "answer", request, file)
    return Answer(body, **facts)


async def _when_there_is_room(context: Context, name: str, version: int | None) -> Entry:
    while context.traffic.answers.full:
        await asyncio.sleep(_ROOM_POLL_SECONDS)
    return await context.registry.get(name, version)
