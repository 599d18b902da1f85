"""The thresholds that decide where work runs, and the limits on how much runs at a time."""

from collections.abc import Callable
from typing import TypeVar

import anyio

T = TypeVar("T")

# Up to this size a body is quicker to parse on the event loop than to hand to a thread.
LOOP_BYTES = 2**13
# A call may run on the event loop, and so delay every other caller, for this long.
LOOP_SECONDS = 0.002
# A call may run in a thread for this long. A thread cannot be stopped, so an abandoned call wastes
# up to this much.
THREAD_SECONDS = 0.25
# A call with a larger body, or with more values in its answer, goes to a helper process, since its
# JSON would hold the interpreter lock for more than about a millisecond.
THREAD_BYTES = 2**18
THREAD_VALUES = 2**15
# Longer calls queue separately, so that a call of a second never waits behind one of minutes.
LARGE_SECONDS = 10
# A larger JSON submission is checked by a helper process, and so is any file, since pandas alone
# takes 80 MB. Parsing this much takes about as long as building a graph, whereas starting a helper
# takes seconds.
SUBMISSION_BYTES = 2**22
# Each kind of large work is limited to this many at a time, to bound its memory. With two, one that
# stalls does not block the rest.
_LARGE_AT_A_TIME = 2
# Work in a thread is short, and its memory small, so more may overlap.
_THREADS = 4


class Limiters:
    """A concurrency limit for each kind of work.

    They are separate from one another and from the database's threads, so that no kind of work can
    starve another.
    """

    def __init__(self) -> None:
        self.large_uploads = anyio.CapacityLimiter(_LARGE_AT_A_TIME)
        self.large_calls = anyio.CapacityLimiter(_LARGE_AT_A_TIME)
        self.long_calls = anyio.CapacityLimiter(_LARGE_AT_A_TIME)
        self.suggestions = anyio.CapacityLimiter(_LARGE_AT_A_TIME)
        self.warming = anyio.CapacityLimiter(_LARGE_AT_A_TIME)
        self._computing = anyio.CapacityLimiter(_THREADS)

    async def in_thread(self, work: Callable[[], T]) -> T:
        """Run a short computation in a thread. `work` must not wait for the database."""
        return await anyio.to_thread.run_sync(work, limiter=self._computing)
