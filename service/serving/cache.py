"""Loaded versions, within a budget of memory. The least recently used make room."""

import asyncio
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeAlias

from distill.hosting import machine
from service.serving.calls import Call, CallCost, GraphKey
from service.serving.tensors import Floats
from service.settings import Settings
from service.storage.versions import Loaded

VersionKey: TypeAlias = tuple[str, int | None]

# The rest is for the process itself, its calls, and the helpers and training beside it.
_MEMORY_SHARE = 1 / 4


class Entry:
    """A cached version.

    Attributes:
        deletions: its model's count when the version was last known to exist.
        warm: the graphs that it has built, and None once it has drawn.
    """

    def __init__(self, loaded: Loaded, deletions: int) -> None:
        self.loaded, self.deletions = loaded, deletions
        self.costs = loaded.model.costs
        self.warm: set[GraphKey | None] = set()
        self.warming = asyncio.Lock()
        self._low, self._high = loaded.model.bounds.T
        self._last_cost: tuple[object, CallCost] | None = None

    def cost(self, call: Call, x: Floats, limit: int) -> CallCost:
        """A loop asks the same again and again, and this takes as long as its prediction."""
        key, last = (call.effort_key, x.shape, limit), self._last_cost
        if last is None or last[0] != key:
            last = self._last_cost = key, call.cost(self.loaded.model, x.shape, limit)
        return last[1]

    def is_warm(self, graph: GraphKey | None, x: Floats) -> bool:
        """Whether answering at `x` builds nothing."""
        if graph not in self.warm:
            return False
        if graph is None or not self.costs.has_fallback:
            return True
        inside = 1 not in (x < self._low).tobytes() and 1 not in (x > self._high).tobytes()
        return inside or graph._replace(outside=True) in self.warm

    @property
    def graph_bytes(self) -> int:
        return self.costs.graph_bytes * len(self.warm) + self.costs.draw_bytes * (None in self.warm)


class Cache:
    """To be used from the event loop only. What it drops is freed in a thread."""

    def __init__(self, settings: Settings) -> None:
        share = int(_MEMORY_SHARE * machine.memory() / settings.api_processes)
        self._budget = settings.cache_bytes or share
        self._graph_budget, self._most = settings.cache_graph_bytes, settings.cache_models
        self._entries: OrderedDict[VersionKey, Entry] = OrderedDict()

    def __iter__(self) -> Iterator[tuple[VersionKey, Entry]]:
        """The most recently used first."""
        return reversed(self._entries.items())

    def get(self, key: VersionKey) -> Entry | None:
        if (entry := self._entries.get(key)) is not None:
            self._entries.move_to_end(key)
        return entry

    def add(self, loaded: Loaded, deletions: int) -> Entry:
        key = (loaded.row.model, loaded.row.version)
        self.drop(key)
        entry = self._entries[key] = Entry(loaded, deletions)
        self._make_room()
        return entry

    def note_run(self, entry: Entry, graph: GraphKey | None, *, outside: bool) -> None:
        entry.warm.add(graph)
        if graph is not None and outside and entry.costs.has_fallback:
            entry.warm.add(graph._replace(outside=True))
        self._make_room()

    def drop(self, key: VersionKey) -> None:
        if key in self._entries:
            _free([self._entries.pop(key)])

    def _make_room(self) -> None:
        """The last one used stays, however large."""
        entries, spent = self._entries, list[object]()
        shared = self._graph_budget is None

        def size(entry: Entry) -> int:
            return entry.costs.model_bytes + shared * entry.graph_bytes

        excess = sum(map(size, entries.values())) - self._budget
        while len(entries) > 1 and (excess > 0 or len(entries) > self._most):
            excess -= size(oldest := entries.popitem(last=False)[1])
            spent.append(oldest)
        if self._graph_budget is not None:
            warm = [entry for entry in entries.values() if entry.graph_bytes]
            excess = sum(entry.graph_bytes for entry in warm) - self._graph_budget
            for entry in warm[:-1]:
                if excess > 0:
                    excess -= entry.graph_bytes
                    spent.append(_cool(entry))
        if spent:
            _free(spent)


def _cool(entry: Entry) -> Loaded:
    """Give what has the graphs. A call that is under way keeps using that."""
    before, model = entry.loaded, entry.loaded.model
    entry.loaded = replace(before, model=model.without_graphs())
    entry.warm.clear()
    return before


def _free(spent: list[object]) -> None:
    """On the loop's next turn, by when the caller's own references are gone."""

    loop = asyncio.get_running_loop()
    loop.call_soon(loop.run_in_executor, None, spent.clear)
