"""A least-recently-used cache of loaded versions, within a memory budget.

`functools.lru_cache` cannot do this job. Entries here are limited by their bytes, which grow as a
model builds graphs; an entry can lose its graphs and stay; and the registry lists and removes
entries.
"""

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

# By default the cache may use this share of the memory. The rest is for the process itself, its
# calls, and the helpers and training beside it.
_MEMORY_SHARE = 1 / 4


class Entry:
    """One cached version.

    Attributes:
        deletions: its model's count of deleted versions when this one was last known to exist. A
            different count means that this version may have been deleted.
        warm: the graphs that the model has built. It holds None once the model has answered a call
            that needs no graph, such as one for draws.
        warming: held while a graph is being built.
    """

    def __init__(self, loaded: Loaded, deletions: int) -> None:
        self.loaded = loaded
        self.deletions = deletions
        self.costs = loaded.model.costs
        self.warm: set[GraphKey | None] = set()
        self.warming = asyncio.Lock()
        self._low, self._high = loaded.model.bounds.T
        self._last_cost: tuple[object, CallCost] | None = None

    def cost(self, call: Call, x: Floats, limit: int) -> CallCost:
        """Return the cost of `call` at the points `x`, or raise if its answer exceeds `limit`.

        The last result is kept, since an optimisation loop repeats one kind of call, and the
        estimate takes as long as a small prediction.
        """
        key = (call.cost_key, x.shape, limit)
        if self._last_cost is None or self._last_cost[0] != key:
            self._last_cost = key, call.cost(self.loaded.model, x.shape, limit)
        return self._last_cost[1]

    def is_warm(self, graph: GraphKey | None, x: Floats) -> bool:
        """Return whether every graph that is needed to answer at `x` has been built."""
        if graph not in self.warm:
            return False
        if graph is None or not self.costs.has_fallback:
            return True
        # On a few points, searching the bytes of a mask is quicker than `any`.
        inside = 1 not in (x < self._low).tobytes() and 1 not in (x > self._high).tobytes()
        inside = inside and self.loaded.model.meets_constraints(x)
        return inside or graph._replace(outside=True) in self.warm

    @property
    def graph_bytes(self) -> int:
        """The estimated memory of the graphs and the draws that the model keeps."""
        draw_bytes = self.costs.draw_bytes if None in self.warm else 0
        return self.costs.graph_bytes * len(self.warm) + draw_bytes


class Cache:
    """The loaded versions. Use it only from the event loop; it frees models in a thread."""

    def __init__(self, settings: Settings) -> None:
        share = int(_MEMORY_SHARE * machine.memory() / settings.api_processes)
        self._budget = settings.cache_bytes or share
        self._graph_budget = settings.cache_graph_bytes
        self._max_entries = settings.cache_models
        self._entries: OrderedDict[VersionKey, Entry] = OrderedDict()

    def __iter__(self) -> Iterator[tuple[VersionKey, Entry]]:
        """Iterate over the keys and entries, the most recently used first."""
        return reversed(self._entries.items())

    def get(self, key: VersionKey) -> Entry | None:
        if (entry := self._entries.get(key)) is not None:
            self._entries.move_to_end(key)
        return entry

    def add(self, loaded: Loaded, deletions: int) -> Entry:
        key = (loaded.row.model, loaded.row.version)
        self.drop(key)
        entry = self._entries[key] = Entry(loaded, deletions)
        self._evict()
        return entry

    def record_graph(self, entry: Entry, graph: GraphKey | None, *, outside: bool) -> None:
        """Record that `entry` has built `graph`, and evict others if it now needs their memory.

        `outside` says whether the call had points outside the bounds, which may need a second
        graph.
        """
        entry.warm.add(graph)
        if graph is not None and outside and entry.costs.has_fallback:
            entry.warm.add(graph._replace(outside=True))
        self._evict()

    def drop(self, key: VersionKey) -> None:
        if key in self._entries:
            _free_in_thread([self._entries.pop(key)])

    def _evict(self) -> None:
        """Evict the least recently used entries, then graphs, until all are within budget.

        The most recently used entry always stays, however large it is.
        """
        entries = self._entries
        evicted: list[object] = []

        def size(entry: Entry) -> int:
            if self._graph_budget is None:  # Graphs then count against the models' budget.
                return entry.costs.model_bytes + entry.graph_bytes
            return entry.costs.model_bytes

        excess = sum(map(size, entries.values())) - self._budget
        while len(entries) > 1 and (excess > 0 or len(entries) > self._max_entries):
            _, oldest = entries.popitem(last=False)
            excess -= size(oldest)
            evicted.append(oldest)
        if self._graph_budget is not None:
            warm = [entry for entry in entries.values() if entry.graph_bytes]
            excess = sum(entry.graph_bytes for entry in warm) - self._graph_budget
            for entry in warm[:-1]:
                if excess > 0:
                    excess -= entry.graph_bytes
                    evicted.append(_drop_graphs(entry))
        if evicted:
            _free_in_thread(evicted)


def _drop_graphs(entry: Entry) -> Loaded:
    """Give `entry` a copy of its model without graphs, and return the original.

    A call that is under way keeps using the original.
    """
    before = entry.loaded
    entry.loaded = replace(before, model=before.model.without_graphs())
    entry.warm.clear()
    return before


def _free_in_thread(evicted: list[object]) -> None:
    """Drop the references in `evicted` in a thread, so that freeing does not block the event loop.

    This waits for the loop's next turn, by which time the caller's own references are gone.
    """
    loop = asyncio.get_running_loop()
    loop.call_soon(loop.run_in_executor, None, evicted.clear)
