"""Waiting for work, but no longer than its caller does, its deadline allows or the server runs."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio
from starlette.requests import ClientDisconnect, Request

from distill.errors import TooLarge
from service.api.context import Context
from service.children import Child, Crashed, Facts, Frame
from service.errors import Unavailable

T = TypeVar("T")

_POLL_SECONDS = 0.05


@asynccontextmanager
async def attended(request: Request) -> AsyncIterator[None]:
    """Cancel the block, and any helper's work in it, once no one needs it. Read the body first."""
    context = Context.of(request)
    seconds = context.settings.call_timeout_seconds
    deadline = time.monotonic() + seconds

    async def reason_to_stop() -> Exception:
        while (now := time.monotonic()) < deadline:
            if now > context.closes_at:
                return Unavailable("the service is stopping; try again", code="stopping")
            if await request.is_disconnected():
                return ClientDisconnect()
            await asyncio.sleep(_POLL_SECONDS)
        return TooLarge(
            f"the request was not done in {seconds:g} s; ask for less at a time, or raise "
            "DISTILL_CALL_TIMEOUT_SECONDS"
        )

    with anyio.CancelScope() as block:
        watching = asyncio.create_task(reason_to_stop())
        watching.add_done_callback(lambda _: block.cancel())
        try:
            yield
        finally:
            watching.cancel()
    if block.cancelled_caught:
        raise watching.result()


async def with_helper(
    context: Context, use: Callable[[Child], T], lane: anyio.CapacityLimiter | None = None
) -> T:
    """Call `use` in a thread, when its turn in `lane` has come."""

    def borrowing() -> T:
        with context.helpers.borrow() as helper:
            return use(helper)

    return await anyio.to_thread.run_sync(borrowing, limiter=lane)


def ask(helper: Child, task: str, request: Facts, content: Iterable[bytes]) -> Frame:
    """From within `with_helper`."""
    helper.start(task, request, content)
    try:
        while (frame := helper.answer(_POLL_SECONDS)) is None:
            anyio.from_thread.check_cancelled()
    except Crashed as cause:
        raise Unavailable(
            f"the process that worked on this request {cause}; try again, or send less",
            code="helper_died",
        ) from None
    return frame


async def ask_any(
    context: Context,
    task: str,
    request: Facts,
    content: Iterable[bytes],
    lane: anyio.CapacityLimiter | None = None,
) -> Frame:
    return await with_helper(context, lambda helper: ask(helper, task, request, content), lane)
