"""What callers may make this process hold, and for how long.

A caller *lags* while the service waits for it, to send the rest of a request or to read an
answer, and it moves less than a step. One that lags for the timeout is cut off. So is one that
has lagged for a second, when the room that it takes is needed.
"""

import asyncio
import logging
from typing import NoReturn

from starlette.types import Scope

from distill.hosting import machine
from service.settings import Settings

log = logging.getLogger(__name__)

STATE_KEY = "caller"
PIECE_BYTES = 2**16  # A socket's buffer: sent or held at once, it holds up no one.

# In the default timeout that is 35 kB a second, which any working link manages.
_STEP_BYTES = 2**20
_TURN_SECONDS = 0.25  # Fine enough for the shortest timeout, of a second.
_POLL_SECONDS = 0.05  # Small beside the time that a large body or answer takes to move.
_CROWDED_SECONDS = 1.0  # Longer than a sound connection stalls to resend a packet.
# Two bodies of the default largest size, or less where memory is short.
_MOST_BYTES, _MEMORY_SHARE = 2**27, 1 / 16
_UPLOADS_ON_DISK = 4  # Of the largest size: two being checked, and the next two arriving.


class Caller:
    """The other end of one connection.

    Attributes:
        sending: whether it owes the rest of a request, or its first.
        moved: the bytes that it has sent or taken since it last kept up.
    """

    def __init__(self) -> None:
        self.transport: asyncio.Transport | None = None
        self.sending = True
        self.moved = 0
        self.lag = 0.0

    @staticmethod
    def of(scope: Scope) -> "Caller":
        caller: Caller = scope["state"][STATE_KEY]
        return caller

    @property
    def gone(self) -> bool:
        return self.transport is None

    def take_turn(self) -> None:
        """Lag is counted in turns, so that a pause of this process blames no one."""
        waited_for = self.transport is not None and (
            self.transport.get_write_buffer_size() or (self.sending and self.transport.is_reading())
        )
        if waited_for and self.moved < _STEP_BYTES:
            self.lag += _TURN_SECONDS
        else:
            self.lag, self.moved = 0.0, 0

    def cut_off(self, reason: str) -> None:
        if self.transport is not None:
            if self.moved or not self.sending:  # Not for the spare connections of a pool.
                log.warning("cut off %s: %s", self.transport.get_extra_info("peername"), reason)
            self.transport.abort()
            self.transport = None


class Room:
    """The bytes that are held for callers, in the order in which they came."""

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

    async def wait_to_take(self, caller: Caller, size: int) -> None:
        """A small request never waits. Nor does the oldest, or all could wait for one another."""
        self.take(caller, size)
        while self.full and self._held[caller] > PIECE_BYTES:
            if caller.gone or caller is next(iter(self._held)):
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def wait_for_space(self) -> None:
        while self.full:
            await asyncio.sleep(_POLL_SECONDS)

    def free(self, caller: Caller) -> None:
        self._total -= self._held.pop(caller, 0)

    def make_space(self) -> None:
        excess = self._total - self._limit
        if excess > 0 and len(self._held) > 1:
            for caller in sorted(self._held, key=lambda caller: -caller.lag):
                if excess > 0 and caller.lag >= _CROWDED_SECONDS:
                    excess -= self._held[caller]
                    caller.cut_off("it was slow, and others needed the room that it took")


class Traffic:
    """`bodies` and `answers` are in memory, and `uploads` on disk."""

    def __init__(self, settings: Settings) -> None:
        share = int(_MEMORY_SHARE * machine.memory() / settings.api_processes)
        self.bodies, self.answers = (Room(min(share, _MOST_BYTES)) for _ in range(2))
        self.uploads = Room(_UPLOADS_ON_DISK * settings.max_upload_bytes)
        self.callers: set[Caller] = set()
        self._timeout = settings.client_timeout_seconds

    def free(self, caller: Caller) -> None:
        for room in (self.bodies, self.answers, self.uploads):
            room.free(caller)

    async def keep_watch(self) -> NoReturn:
        while True:
            await asyncio.sleep(_TURN_SECONDS)
            for caller in list(self.callers):
                caller.take_turn()
                if caller.lag >= self._timeout:
                    caller.cut_off(
                        f"it moved under {_STEP_BYTES / 2**20:g} MiB in {self._timeout:g} s "
                        "(DISTILL_CLIENT_TIMEOUT_SECONDS)"
                    )
            for room in (self.bodies, self.answers, self.uploads):
                room.make_space()
