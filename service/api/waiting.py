"""Waiting for work, but no longer than its caller does, its deadline allows or the server runs."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from starlette.requests import ClientDisconnect, Request

from distill.errors import TooLarge
from service.api.context import Context
from service.errors import Unavailable
from service.processes.helpers import NOTICE_SECONDS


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
            await asyncio.sleep(NOTICE_SECONDS)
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
