"""Children for an event loop: waiting for one takes a thread, and cancelling ends the child."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import anyio

from service.errors import Unavailable
from service.processes.children import Child, Children, Crashed, Facts, Frame

T = TypeVar("T")

NOTICE_SECONDS = 0.05  # How soon abandoned work is noticed: at once, to a person.


class Helpers(Children):
    async def run(self, use: Callable[[Child], T], lane: anyio.CapacityLimiter | None = None) -> T:
        """Call `use` with a helper, in a thread, when its turn in `lane` has come."""

        def borrowing() -> T:
            with self.borrow() as helper:
                return use(helper)

        return await anyio.to_thread.run_sync(borrowing, limiter=lane)

    async def ask_any(
        self,
        task: str,
        request: Facts,
        content: Iterable[bytes],
        lane: anyio.CapacityLimiter | None = None,
    ) -> Frame:
        return await self.run(lambda helper: ask(helper, task, request, content), lane)


def ask(helper: Child, task: str, request: Facts, content: Iterable[bytes]) -> Frame:
    """From within `Helpers.run`."""
    helper.start(task, request, content)
    try:
        while (frame := helper.answer(NOTICE_SECONDS)) is None:
            anyio.from_thread.check_cancelled()
    except Crashed as cause:
        raise Unavailable(
            f"the process that worked on this request {cause}; try again, or send less",
            code="helper_died",
        ) from None
    return frame
