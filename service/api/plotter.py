"""The page's plots. Each needs a teacher factorised, so helpers take turns, and they are kept."""

import asyncio
from collections import OrderedDict
from typing import TypeAlias

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request

from distill import limits
from service.api.asking import ask_any
from service.children import Children
from service.storage.versions import Loaded

Point: TypeAlias = tuple[float, ...] | None

# Any exact teacher of a dataset, with its observations. Only a GP spec can have more.
_MOST_ROWS = limits.EXACT_ROWS + limits.PENDING_OBSERVATIONS
_QUICK_ROWS = 2_500
_KEPT = 16


class Plotter:
    """To be used from the event loop only."""

    def __init__(self, helpers: Children) -> None:
        self._helpers = helpers
        self._kept: OrderedDict[tuple[str, int, int, Point], bytes] = OrderedDict()
        # A teacher that takes a minute does not hold up those that take a second.
        self._quick, self._slow = asyncio.Lock(), asyncio.Lock()

    async def plots(
        self, request: Request, loaded: Loaded, output: int, through: Point = None
    ) -> bytes:
        key, model = (loaded.row.model, loaded.row.version, output, through), loaded.model
        if key in self._kept:
            self._kept.move_to_end(key)
            return self._kept[key]

        def in_a_helper() -> bytes:
            order = {"output": output, "through": through, "most_rows": _MOST_ROWS}
            return ask_any(self._helpers, "plots", order, [model.to_bytes()])[1]

        quick = model.fidelity.outputs[output].teacher.size <= _QUICK_ROWS
        async with self._quick if quick else self._slow:
            if key not in self._kept:
                if await request.is_disconnected():  # Its reader has moved on in the meantime.
                    raise ClientDisconnect
                self._kept[key] = await run_in_threadpool(in_a_helper)
                if len(self._kept) > _KEPT:
                    self._kept.popitem(last=False)
            return self._kept[key]
