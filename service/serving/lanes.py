"""Where work runs, by its size, and how much runs there at a time."""

from collections.abc import Callable
from typing import TypeVar

import anyio

T = TypeVar("T")

# Up to this size a body is quicker to parse on the event loop than to hand to a thread.
LOOP_BYTES = 2**13
# What every other caller may be kept waiting by a call on the event loop.
LOOP_SECONDS = 0.002
# A thread cannot be stopped, so this is the most that an abandoned call may waste.
THREAD_SECONDS = 0.25
# Beyond either of these, JSON would hold the interpreter lock for more than about a millisecond.
THREAD_BYTES, THREAD_VALUES = 2**18, 2**15
# Longer calls have helpers of their own, so that no one waits minutes for a call of a second.
LARGE_SECONDS = 10
# A larger submission is checked by a helper, and so is any file: pandas alone takes 80 MB. This
# much takes about as long to parse as a graph does to build, and a helper takes seconds to start.
SUBMISSION_BYTES = 2**22
# Large work takes turns, so that its memory does not add up; with two, one stall blocks no lane.
_AT_A_TIME = 2
# Work in a thread is short, and its memory small, so more may overlap.
_THREADS = 4


class Lanes:
    """Apart from one another and from the database's threads, so that none holds up another."""

    def __init__(self) -> None:
        self.large_uploads = anyio.CapacityLimiter(_AT_A_TIME)
        self.large_calls = anyio.CapacityLimiter(_AT_A_TIME)
        self.long_calls = anyio.CapacityLimiter(_AT_A_TIME)
        self.suggestions = anyio.CapacityLimiter(_AT_A_TIME)
        self.warming = anyio.CapacityLimiter(_AT_A_TIME)
        self._computing = anyio.CapacityLimiter(_THREADS)

    async def in_thread(self, work: Callable[[], T]) -> T:
        """For `work` that does not wait for the database."""
        return await anyio.to_thread.run_sync(work, limiter=self._computing)
