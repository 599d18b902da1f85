"""The models in memory, so that a prediction never waits for the database.

A background task reads, ten times a second, which versions serve. Each reading is trusted for
`LEASE_SECONDS`, and a job is not reported as succeeded until every older reading has lapsed.
While the database is away, the last reading stands.
"""

import asyncio
import logging
import time
from contextlib import suppress
from weakref import WeakValueDictionary

import anyio

from service.errors import Damaged, NotFound, Unavailable
from service.serving.cache import Cache, Entry
from service.serving.changes import Changes
from service.settings import Settings
from service.storage import models, versions
from service.storage.database import Database
from service.storage.models import Head
from service.storage.reading import DatabaseReader
from service.storage.versions import Loaded

log = logging.getLogger(__name__)

LEASE_SECONDS = 0.25  # Two readings and a half, so that one may be late.
_POLL_SECONDS = 0.1  # Replicas agree quickly, for one small query each time.
_RETRY_SECONDS = 2.0  # Between tries to load a version that failed, each of which is logged.


class Registry:
    """To be used from the event loop only."""

    def __init__(
        self, database: Database, settings: Settings, changes: Changes | None = None
    ) -> None:
        self._changes = changes
        self._marks: dict[str, bytes] = {}
        self._database = database
        self._query = DatabaseReader(database)
        self.cache = Cache(settings)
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
                for head in await self._query(models.heads, [name]):
                    self._note(head)
            self._marks[name] = mark

    def _cached(self, name: str, version: int | None) -> Entry | None:
        head = self._heads.get(name)
        if head is None:
            return None
        key = (name, head.serving if version is None else version)
        entry = self.cache.get(key)
        if entry is None or (key[1] != head.serving and entry.deletions != head.deletions):
            return None
        if version is None:
            entry.deletions = head.deletions
            self._last_served[name] = entry.loaded.row.version
        return entry

    def _stand_in(self, name: str) -> Entry | None:
        """What answers for a serving version that cannot be loaded: the one that served before."""
        return self._cached(name, self._last_served[name]) if name in self._last_served else None

    async def _load(self, name: str, version: int | None) -> Entry:
        while True:
            head = await self._query(models.find, name)
            self._note(head)
            if entry := self._cached(name, version):
                return entry
            near = next((entry.loaded for key, entry in self.cache if key[0] == name), None)
            try:
                loaded = await anyio.to_thread.run_sync(self._read_version, head, version, near)
            except NotFound:
                if version is None:  # It was replaced and deleted between the two readings.
                    continue
                raise
            return self._keep(head, loaded)

    def _keep(self, head: Head, loaded: Loaded) -> Entry:
        name, version = head.name, loaded.row.version
        if version == head.serving:
            # Or one optimizer's loop would fill the cache with versions that no one asks for again.
            self.cache.drop((name, self._last_served.get(name)))
            self._last_served[name] = version
        return self.cache.add(loaded, head.deletions)

    def _forget_unused(self) -> None:
        for key, entry in list(self.cache):
            head = self._heads[key[0]]
            if key[1] != head.serving and entry.deletions != head.deletions:
                self.cache.drop(key)
        for name in self._heads.keys() - {key[0] for key, _ in self.cache} - set(self._loading):
            del self._heads[name]
            self._marks.pop(name, None)
            self._last_served.pop(name, None)
            self._retry_at.pop(name, None)

    def _read_heads(self, names: list[str]) -> list[Head]:
        if not names:
            return []
        with self._database.read() as connection:
            return models.heads(connection, names)

    def _read_version(self, head: Head, version: int | None, near: Loaded | None) -> Loaded:
        with self._database.read() as connection:
            return versions.load(connection, versions.find(connection, head, version), near=near)
