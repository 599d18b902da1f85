"""Makes and caches the data of the web page's plots.

Each set of plots needs its teacher's kernel matrix factorised, so only two are made at a time.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

from distill import limits
from service.processes.children import Facts, Frame
from service.storage.versions import Loaded

Point: TypeAlias = tuple[float, ...] | None
Ask: TypeAlias = Callable[[Facts, Iterable[bytes]], Awaitable[Frame]]

# This covers any exact teacher of a dataset, with its observations. Only a GP spec can have more.
_MAX_ROWS = limits.EXACT_ROWS + limits.PENDING_OBSERVATIONS
_QUICK_ROWS = 2_500  # A teacher of this size is factorised in about a second.
# This covers the plots that a few people have open. Each takes some hundred kilobytes.
_CACHED_PLOTS = 16


@dataclass
class _Slot:
    """Holds one set of plots once it has been made."""

    plots: bytes | None = None


class Plotter:
    """Has helper processes make plots, and caches them. Use it only from the event loop."""

    def __init__(self) -> None:
        # `lru_cache` cannot cache a coroutine's result, so it caches a slot that the result fills.
        self._slot_for = lru_cache(_CACHED_PLOTS)(lambda *key: _Slot())
        # With two locks, a teacher that takes a minute does not delay those that take a second.
        self._quick, self._slow = asyncio.Lock(), asyncio.Lock()

    async def plots(self, ask: Ask, loaded: Loaded, output: int, through: Point = None) -> bytes:
        """Return one output's plots as JSON. On a cache miss, `ask` has a helper make them."""
        slot = self._slot_for(loaded.row.model, loaded.row.version, output, through)
        if slot.plots is not None:
            return slot.plots

        def file() -> Iterator[bytes]:
            # As a generator, this runs in the thread that feeds the helper, not on the event loop.
            yield loaded.model.to_bytes()

        quick = loaded.model.fidelity.outputs[output].teacher.size <= _QUICK_ROWS
        async with self._quick if quick else self._slow:
            if slot.plots is None:  # Another request may have made them in the meantime.
                arguments = {"output": output, "through": through, "most_rows": _MAX_ROWS}
                _, slot.plots = await ask(arguments, file())
            return slot.plots
