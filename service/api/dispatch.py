"""Runs each call where it holds up no other: on the event loop, in a thread, or in a helper."""

import asyncio
from functools import partial
from typing import Any

import anyio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from distill.parts import inputs_of
from service.api import calls, tensors
from service.api.asking import ask
from service.api.calls import Answer, Call
from service.api.context import SMALL_BYTES, Context
from service.api.registry import Entry
from service.children import Facts

# An answer of up to this many numbers is quicker to make on the event loop than in a thread.
_SMALL_VALUES = 100
# Beyond either of these, JSON would hold the interpreter lock for more than about a millisecond.
_THREAD_BYTES, _THREAD_VALUES = 2**18, 2**15
_SENT_AT_A_TIME = 2**16


async def respond(context: Context, kind: str, pieces: list[bytes], **details: Any) -> Response:
    """Answer the call of this `kind` whose bytes are `pieces`."""
    size = sum(map(len, pieces))
    if size <= _THREAD_BYTES:
        answer = await _here(context, kind, b"".join(pieces), details)
    if size > _THREAD_BYTES or answer is None:
        work = partial(_in_helper, context, {"kind": kind, "details": details}, pieces)
        answer = await anyio.to_thread.run_sync(work, limiter=context.large_calls)
    context.metrics.count_points(answer.points, answer.outside)
    response = Response if len(answer.body) <= _SENT_AT_A_TIME else _LargeResponse
    if answer.json_bytes is None:
        return response(answer.body, media_type="application/json")
    length = {tensors.HEADER_LENGTH: str(answer.json_bytes)}
    return response(answer.body, media_type="application/octet-stream", headers=length)


def at_once(context: Context, kind: str, content: bytes, details: Facts) -> Answer | None:
    """The answer, if the call is small and its model is warm."""
    if len(content) > min(SMALL_BYTES, context.settings.max_body_bytes):
        return None
    call = calls.read(kind, content, details)
    entry = context.registry.at_hand(call.model, call.version)
    if entry is None or call.slow or call.graph not in entry.warm:
        return None
    model = entry.loaded.model
    x = call.points(inputs_of(model))
    if call.size(model, x, context.settings.max_answer_values) > _SMALL_VALUES:
        return None
    return _noted(context, entry, call, call.answer(model, entry.loaded.row.version, x))


async def _here(context: Context, kind: str, content: bytes, details: Facts) -> Answer | None:
    """The answer, or None if it is too large to make in this process."""
    small = len(content) <= SMALL_BYTES
    read = partial(calls.read, kind, content, details)
    call = read() if small else await context.in_thread(read)
    entry = await context.registry.get(call.model, call.version)
    model = entry.loaded.model
    encode = partial(call.points, inputs_of(model))
    x = encode() if small else await context.in_thread(encode)
    values = call.size(model, x, context.settings.max_answer_values)
    if values > _THREAD_VALUES:
        return None
    work = partial(call.answer, model, entry.loaded.row.version, x)
    quick = values <= _SMALL_VALUES and call.graph in entry.warm and not call.slow
    return _noted(context, entry, call, work() if quick else await context.in_thread(work))


def _noted(context: Context, entry: Entry, call: Call, answer: Answer) -> Answer:
    if call.graph is not None:
        context.registry.note_graph(entry, call.graph)
        if answer.outside:
            context.registry.note_graph(entry, call.graph._replace(outside=True))
    return answer


def _in_helper(context: Context, call: Facts, pieces: list[bytes]) -> Answer:
    with context.helpers.borrow() as helper:
        named, _ = ask(helper, "read", call, pieces)
        pieces.clear()  # Here, since freeing them would hold up the event loop.
        loaded = anyio.from_thread.run(
            context.registry.get, named["model"], named["version"]
        ).loaded
        file = [] if loaded.row.version in named["held"] else [loaded.model.to_bytes()]
        request = {"version": loaded.row.version, "limit": context.settings.max_answer_values}
        facts, body = ask(helper, "answer", request, file)
    return Answer(body, **facts)


class _LargeResponse(Response):
    """Sent in pieces, between which the event loop serves others."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        for start in range(0, len(self.body), _SENT_AT_A_TIME):
            piece = self.body[start : start + _SENT_AT_A_TIME]
            await send({"type": "http.response.body", "body": piece, "more_body": True})
            await asyncio.sleep(0)
        await send({"type": "http.response.body"})
