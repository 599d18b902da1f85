"""A pool of child processes for an event loop.

Waiting for a child takes a thread, and cancelling the wait kills the child.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

import anyio

from service.errors import Unavailable
from service.processes.children import Child, ChildPool, Crashed, Facts, Frame

T = TypeVar("T")

NOTICE_SECONDS = 0.05  # Abandoned work is noticed within this time, which feels immediate.


class Helpers(ChildPool):
    async def run(self, use: Callable[[Child], T], lane: anyio.CapacityLimiter | None = None) -> T:
        """Call `use` with a helper process, in a thread, once `lane` has room."""

        def borrow_and_use() -> T:
            with self.borrow() as helper:
                return use(helper)

        return await anyio.to_thread.run_sync(borrow_and_use, limiter=lane)

    async def ask_any(
        self,
        task: str,
        request: Facts,
        content: Iterable[bytes],
        lane: anyio.CapacityLimiter | None = None,
    ) -> Frame:
        """Run one task in any free helper, and return its result."""
        return await self.run(lambda helper: ask(helper, task, request, content), lane)


def ask(helper: Child, task: str, request: Facts, content: Iterable[bytes]) -> Frame:
    """Run a task in `helper`, and return its result. Call this only inside `Helpers.run`."""
    helper.start(task, request, content)
    try:
        while (frame := helper.wait_for_result(NOTICE_SECONDS)) is None:
            anyio.from_thread.check_cancelled()
    except Crashed as cause:
        raise Unavailable(
            f"the process that worked on this request {cause}; try again, or send less",
            code="helper_died",
        ) from None
    return frame
