"""Limits the bytes that this process holds for its callers, and disconnects slow callers.

A caller *lags* while the service is waiting for it, to send the rest of a request or to read a
response, and it has transferred less than `_PROGRESS_BYTES`. A caller is disconnected when it has
lagged for the client timeout, or for one second if others need the memory or disk that it holds.
"""

import asyncio
import logging
from typing import NoReturn

from starlette.types import Scope

from distill.hosting import machine
from service.settings import Settings

log = logging.getLogger(__name__)

STATE_KEY = "caller"
# This is about a socket's buffer. Sending or holding this much at once delays no other caller.
CHUNK_BYTES = 2**16

# Within the default timeout this is 35 kB a second, which any working link manages.
_PROGRESS_BYTES = 2**20
# Lag is measured at this interval, which is fine enough for the shortest timeout, of a second.
_TICK_SECONDS = 0.25
# A full budget is polled at this interval, which is short beside the transfer of a large body.
_POLL_SECONDS = 0.05
# A caller may lag this long when a budget is full. A sound connection resends a packet sooner.
_LAG_SECONDS_WHEN_FULL = 1.0
# A budget in memory holds two bodies of the default maximum size, or this share if that is less.
_MAX_BUDGET_BYTES = 2**27
_MEMORY_SHARE = 1 / 16
# The disk budget holds this many uploads of the maximum size: two being checked, and two arriving.
_UPLOADS_ON_DISK = 4


class Caller:
    """The client at the other end of one connection.

    Attributes:
        sending: whether the service is waiting for the rest of its request, or for its first one.
        bytes_moved: the bytes that it has sent or received since its lag was last reset.
        lag: the seconds for which it has been lagging.
    """

    def __init__(self) -> None:
        self.transport: asyncio.Transport | None = None
        self.sending = True
        self.bytes_moved = 0
        self.lag = 0.0

    @staticmethod
    def of(scope: Scope) -> "Caller":
        caller: Caller = scope["state"][STATE_KEY]
        return caller

    @property
    def gone(self) -> bool:
        return self.transport is None

    def update_lag(self) -> None:
        """Add one tick to the caller's lag, or reset the lag if it has kept up.

        Lag is counted in ticks and not by the clock, so a stall of this process is not blamed on
        its callers.
        """
        waited_for = self.transport is not None and (
            self.transport.get_write_buffer_size() or (self.sending and self.transport.is_reading())
        )
        if waited_for and self.bytes_moved < _PROGRESS_BYTES:
            self.lag += _TICK_SECONDS
        else:
            self.lag = 0.0
            self.bytes_moved = 0

    def disconnect(self, reason: str) -> None:
        """Abort the connection, and log `reason`."""
        if self.transport is not None:
            # A client's pool opens spare connections that send nothing, and those are not logged.
            if self.bytes_moved or not self.sending:
                log.warning("cut off %s: %s", self.transport.get_extra_info("peername"), reason)
            self.transport.abort()
            self.transport = None


class ByteBudget:
    """A soft limit on the bytes held for callers. It remembers the order in which callers came."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held: dict[Caller, int] = {}
        self._total = 0

    @property
    def full(self) -> bool:
        return self._total > self._limit

    def take(self, caller: Caller, size: int) -> None:
        self._held[caller] = self._held.get(caller, 0) + size
        self._total += size

    async def take_and_wait(self, caller: Caller, size: int) -> None:
        """Count `size` more bytes for `caller`, then wait while the budget is exceeded.

        A small request never waits. Nor does the oldest, since otherwise all could deadlock.
        """
        self.take(caller, size)
        while self.full and self._held[caller] > CHUNK_BYTES:
            if caller.gone or caller is next(iter(self._held)):
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def wait_for_space(self) -> None:
        while self.full:
            await asyncio.sleep(_POLL_SECONDS)

    def free(self, caller: Caller) -> None:
        self._total -= self._held.pop(caller, 0)

    def evict_slow_callers(self) -> None:
        """Disconnect lagging callers, the slowest first, until the others fit in the budget."""
        excess = self._total - self._limit
        if excess > 0 and len(self._held) > 1:
            for caller in sorted(self._held, key=lambda caller: -caller.lag):
                if excess > 0 and caller.lag >= _LAG_SECONDS_WHEN_FULL:
                    excess -= self._held[caller]
                    caller.disconnect("it was slow, and others needed the space that it held")


class Traffic:
    """All open connections, and the budgets for the bytes that are held for them.

    `bodies` and `answers` are held in memory, and `uploads` on disk.
    """

    def __init__(self, settings: Settings) -> None:
        share = int(_MEMORY_SHARE * machine.memory() / settings.api_processes)
        self.bodies = ByteBudget(min(share, _MAX_BUDGET_BYTES))
        self.answers = ByteBudget(min(share, _MAX_BUDGET_BYTES))
        self.uploads = ByteBudget(_UPLOADS_ON_DISK * settings.max_upload_bytes)
        self.callers: set[Caller] = set()
        self._timeout = settings.client_timeout_seconds

    def free(self, caller: Caller) -> None:
        """Release all bytes that are held for `caller`."""
        for budget in (self.bodies, self.answers, self.uploads):
            budget.free(caller)

    async def monitor(self) -> NoReturn:
        """Measure every caller's lag, and disconnect those that are too slow, until cancelled."""
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            for caller in list(self.callers):
                caller.update_lag()
                if caller.lag >= self._timeout:
                    caller.disconnect(
                        f"it moved under {_PROGRESS_BYTES / 2**20:g} MiB in {self._timeout:g} s "
                        "(DISTILL_CLIENT_TIMEOUT_SECONDS)"
                    )
            for budget in (self.bodies, self.answers, self.uploads):
                budget.evict_slow_callers()
