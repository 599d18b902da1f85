"""The page's plots. Each needs a teacher factorised, so helpers take turns, and they are kept."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TypeAlias

from distill import limits
from service.processes.children import Facts, Frame
from service.storage.versions import Loaded

Point: TypeAlias = tuple[float, ...] | None
Ask: TypeAlias = Callable[[Facts, Iterable[bytes]], Awaitable[Frame]]

# Any exact teacher of a dataset, with its observations. Only a GP spec can have more.
_MOST_ROWS = limits.EXACT_ROWS + limits.PENDING_OBSERVATIONS
_QUICK_ROWS = 2_500  # A teacher of this size is factorised in about a second.
_KEPT = 16  # The plots that a few people have open; each is some hundred kilobytes.


class Plotter:
    """To be used from the event loop only."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[str, int, int, Point], bytes] = OrderedDict()
        # A teacher that takes a minute does not hold up those that take a second.
        self._quick, self._slow = asyncio.Lock(), asyncio.Lock()

    async def plots(self, ask: Ask, loaded: Loaded, output: int, through: Point = None) -> bytes:
        """`ask` has a helper make them."""
        key, model = (loaded.row.model, loaded.row.version, output, through), loaded.model
        if key in self._kept:
            self._kept.move_to_end(key)
            return self._kept[key]

        def file() -> Iterator[bytes]:  # Written by the thread that feeds the helper.
            yield model.to_bytes()

        quick = model.fidelity.outputs[output].teacher.size <= _QUICK_ROWS
        async with self._quick if quick else self._slow:
            if key not in self._kept:
                order = {"output": output, "through": through, "most_rows": _MOST_ROWS}
                self._kept[key] = (await ask(order, file()))[1]
                if len(self._kept) > _KEPT:
                    self._kept.popitem(last=False)
            return self._kept[key]
