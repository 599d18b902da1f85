"""The models in memory, so that a prediction never waits for the database.

A background task reads, ten times a second, which versions serve. Each reading is trusted for
`LEASE_SECONDS`, and a job is not reported as succeeded until every older reading has lapsed.
While the database is away, the last reading stands.
"""

import asyncio
import logging
import time
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from weakref import WeakValueDictionary

from starlette.concurrency import run_in_threadpool

from distill.parts import observations_of, with_observations
from service import heap
from service.api.calls import Graph
from service.api.changes import Changes
from service.errors import Damaged, NotFound, Unavailable
from service.settings import Settings
from service.storage import models, versions
from service.storage.database import Database
from service.storage.models import Head
from service.storage.versions import Loaded

log = logging.getLogger(__name__)

LEASE_SECONDS = 0.25
_POLL_SECONDS = 0.1
_RETRY_SECONDS = 2.0
# These stay, with their graphs, however large, or a few large models would reload at every call.
_ALWAYS_WARM = 4
_SESSION_BYTES = 2**17


@dataclass
class Entry:
    """A cached version.

    Attributes:
        deletions: its model's count when the version was last known to exist.
        warm: the graphs that it has built.
    """

    loaded: Loaded
    deletions: int
    warm: set[Graph] = field(default_factory=set)

    def cool(self) -> None:
        """Let go of the graphs. A call that is under way keeps the model that has them."""
        model = self.loaded.model
        self.loaded = replace(self.loaded, model=with_observations(model, observations_of(model)))
        self.warm.clear()

    @property
    def graph_bytes(self) -> int:
        """An estimate, from measuring. A plain graph takes about as much as the stored student."""
        doublings = (g.gradient + g.outside + (g.precision == "float64") for g in self.warm)
        return sum((self.loaded.size + _SESSION_BYTES) << count for count in doublings)


class Registry:
    """To be used from the event loop only."""

    def __init__(
        self, database: Database, settings: Settings, changes: Changes | None = None
    ) -> None:
        self._changes = changes
        self._marks: dict[str, bytes] = {}
        self._database = database
        self._settings = settings
        self._entries: OrderedDict[tuple[str, int | None], Entry] = OrderedDict()
        self._heads: dict[str, Head] = {}
        self._last_served: dict[str, int] = {}
        self._retry_at: dict[str, float] = {}
        self._loading: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._trusted_until = 0.0
        self._polled = asyncio.Event()

    async def get(self, name: str, version: int | None = None) -> Entry:
        """The version `version`, or by default the serving one."""
        if (late := time.monotonic() - self._trusted_until) > 0 and late < LEASE_SECONDS:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._polled.wait(), LEASE_SECONDS - late)
        if self._changes and name in self._heads:
            await self._catch_up(name, self._changes.mark(name))
        if entry := self._cached(name, version):
            return entry
        async with self._loading.setdefault(name, asyncio.Lock()):
            if entry := self._cached(name, version):
                return entry
            stand_in = self._stand_in(name) if version is None else None
            if stand_in and time.monotonic() < self._retry_at.get(name, 0):
                return stand_in
            try:
                return await self._load(name, version)
            except (Unavailable, Damaged) as error:
                if stand_in is None or stand_in is not self._stand_in(name):
                    raise
                log.error("model=%s goes on with its last version: %s", name, error)
                self._retry_at[name] = time.monotonic() + _RETRY_SECONDS
                return stand_in

    def at_hand(self, name: str, version: int | None) -> Entry | None:
        """What `get` would give, if it would not wait."""
        if time.monotonic() > self._trusted_until:
            return None
        if (
            self._changes
            and name in self._heads
            and self._marks.get(name) != self._changes.mark(name)
        ):
            return None
        return self._cached(name, version)

    def note_graph(self, entry: Entry, graph: Graph) -> None:
        """Count a graph that `entry` has run. The least recently used lose theirs to make room."""
        if graph in entry.warm:
            return
        entry.warm.add(graph)
        warm = [other for other in self._entries.values() if other.warm]
        excess = sum(other.graph_bytes for other in warm) - self._settings.cache_graph_bytes
        while excess > 0 and len(warm) > _ALWAYS_WARM:
            oldest = warm.pop(0)
            excess -= oldest.graph_bytes
            oldest.cool()
            if excess <= 0:
                heap.release()

    def changed(self, head: Head, loaded: Loaded | None = None) -> None:
        """Take in a change that this process has made, and the version that came of it."""
        self._note(head)
        if self._changes:
            self._changes.announce(head.name)
        if loaded is not None:
            self._keep(head, loaded)

    async def keep_fresh(self) -> None:
        while True:
            started = time.monotonic()
            self._forget_unused()
            try:
                # Not in the pool that requests share, where it could wait behind them.
                for head in await asyncio.to_thread(self._read_heads, list(self._heads)):
                    self._note(head)
                self._trusted_until = started + LEASE_SECONDS
            except Unavailable:
                pass  # GET /ready tells of it.
            except Exception:
                log.exception("could not read which versions serve")
            self._polled.set()
            self._polled = asyncio.Event()
            await asyncio.sleep(_POLL_SECONDS)

    def _note(self, head: Head) -> None:
        known = self._heads.get(head.name)
        if known is None or known.revision < head.revision:
            self._heads[head.name] = head
            self._retry_at.pop(head.name, None)

    async def _catch_up(self, name: str, mark: bytes) -> None:
        if self._marks.get(name) != mark:
            with suppress(Unavailable):
                for head in await run_in_threadpool(self._read_heads, [name]):
                    self._note(head)
            self._marks[name] = mark

    def _cached(self, name: str, version: int | None) -> Entry | None:
        head = self._heads.get(name)
        if head is None:
            return None
        key = (name, head.serving if version is None else version)
        entry = self._entries.get(key)
        if entry is None or (key[1] != head.serving and entry.deletions != head.deletions):
            return None
        self._entries.move_to_end(key)
        if version is None:
            entry.deletions = head.deletions
            self._last_served[name] = entry.loaded.row.version
        return entry

    def _stand_in(self, name: str) -> Entry | None:
        """What answers for a serving version that cannot be loaded: the one that served before."""
        return self._cached(name, self._last_served[name]) if name in self._last_served else None

    async def _load(self, name: str, version: int | None) -> Entry:
        while True:
            head = await run_in_threadpool(self._read_head, name)
            self._note(head)
            if entry := self._cached(name, version):
                return entry
            near = next(
                (e.loaded for k, e in reversed(self._entries.items()) if k[0] == name), None
            )
            try:
                loaded = await run_in_threadpool(self._read_version, head, version, near)
            except NotFound:
                if version is None:  # It was replaced and deleted between the two readings.
                    continue
                raise
            return self._keep(head, loaded)

    def _keep(self, head: Head, loaded: Loaded) -> Entry:
        name, version = head.name, loaded.row.version
        if version == head.serving:
            # Or one optimizer's loop would fill the cache with versions that no one asks for again.
            self._entries.pop((name, self._last_served.get(name)), None)
            self._last_served[name] = version
        entry = self._entries[name, version] = Entry(loaded, head.deletions)
        self._entries.move_to_end((name, version))
        while self._is_full():
            self._entries.popitem(last=False)
            if not self._is_full():
                heap.release()
        return entry

    def _is_full(self) -> bool:
        count, size = len(self._entries), sum(e.loaded.size for e in self._entries.values())
        too_large = count > _ALWAYS_WARM and size > self._settings.cache_bytes
        return too_large or count > self._settings.cache_models

    def _forget_unused(self) -> None:
        for key, entry in list(self._entries.items()):
            head = self._heads[key[0]]
            if key[1] != head.serving and entry.deletions != head.deletions:
                del self._entries[key]
        for name in self._heads.keys() - {name for name, _ in self._entries} - set(self._loading):
            del self._heads[name]
            self._marks.pop(name, None)
            self._last_served.pop(name, None)
            self._retry_at.pop(name, None)

    def _read_head(self, name: str) -> Head:
        with self._database.read() as connection:
            return models.find(connection, name)

    def _read_heads(self, names: list[str]) -> list[Head]:
        if not names:
            return []
        with self._database.read() as connection:
            return models.heads(connection, names)

    def _read_version(self, head: Head, version: int | None, near: Loaded | None) -> Loaded:
        with self._database.read() as connection:
            return versions.load(connection, versions.find(connection, head, version), near=near)
