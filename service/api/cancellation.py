"""Cancels a request's work when its caller leaves, its deadline passes or the server stops."""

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
async def cancel_if_abandoned(request: Request) -> AsyncIterator[None]:
    """Cancel the block, and any helper process's work in it, once its result is not needed.

    Read the request's body first, since watching for a disconnect consumes the request's messages.
    """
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

    with anyio.CancelScope() as scope:
        watcher = asyncio.create_task(reason_to_stop())
        watcher.add_done_callback(lambda _: scope.cancel())
        try:
            yield
        finally:
            watcher.cancel()
    if scope.cancelled_caught:
        raise watcher.result()
