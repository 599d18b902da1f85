"""Tracks which version of each model serves, so that a prediction seldom waits for the database.

A cached model needs no query unless another API process has just changed it. A late poll delays a
call by at most one lease.

A background task polls the database ten times a second for the `Head` of each loaded model. A
poll's result is trusted for a lease of `LEASE_SECONDS`, and a job is not reported as succeeded
until every earlier lease has expired. While the database is unreachable, the last result stands.
"""

import asyncio
import logging
import time
from contextlib import suppress
from weakref import WeakValueDictionary

import anyio

from service.errors import Damaged, NotFound, Unavailable
from service.serving.cache import Cache, Entry
from service.serving.changes import ChangeTokens
from service.settings import Settings
from service.storage import models, versions
from service.storage.database import Database
from service.storage.models import Head
from service.storage.reading import DatabaseReader
from service.storage.versions import Loaded

log = logging.getLogger(__name__)

LEASE_SECONDS = 0.25  # A lease lasts two and a half polls, so that one poll may be late.
_POLL_SECONDS = 0.1  # Replicas then agree quickly, at the cost of one small query for each poll.
# A version that failed to load is tried again after this long. Each failure is logged.
_RETRY_SECONDS = 2.0


class Registry:
    """Finds and loads models by name and version. Use it only from the event loop."""

    def __init__(
        self, database: Database, settings: Settings, changes: ChangeTokens | None = None
    ) -> None:
        self._changes = changes
        self._tokens: dict[str, bytes] = {}
        self._database = database
        self._query = DatabaseReader(database)
        self.cache = Cache(settings)
        self._heads: dict[str, Head] = {}
        self._last_served: dict[str, int] = {}
        self._retry_at: dict[str, float] = {}
        self._loading: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._lease_ends_at = 0.0
        self._polled = asyncio.Event()

    async def get(self, name: str, version: int | None = None) -> Entry:
        """Return the entry of `version`, by default the serving one, and load it if necessary.

        If the serving version cannot be loaded, the version that served before it is returned,
        provided that it is still cached.
        """
        # If the lease has just expired, wait briefly for the next poll. If it expired long ago, the
        # database is unreachable, and waiting would only slow every call.
        late = time.monotonic() - self._lease_ends_at
        if 0 < late < LEASE_SECONDS:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._polled.wait(), LEASE_SECONDS - late)
        if self._changes and name in self._heads:
            await self._catch_up(name, self._changes.token(name))
        if entry := self._cached(name, version):
            return entry
        async with self._loading.setdefault(name, asyncio.Lock()):
            if entry := self._cached(name, version):
                return entry
            fallback = self._previous_version(name) if version is None else None
            if fallback and time.monotonic() < self._retry_at.get(name, 0):
                return fallback
            try:
                return await self._load(name, version)
            except (Unavailable, Damaged) as error:
                if fallback is None or fallback is not self._previous_version(name):
                    raise
                log.error("model=%s keeps serving its previous version: %s", name, error)
                self._retry_at[name] = time.monotonic() + _RETRY_SECONDS
                return fallback

    def changed(self, head: Head, loaded: Loaded | None = None) -> None:
        """Record a change that this process has made to a model, and tell the other API processes.

        `loaded` is the version that the change made, if it is at hand. It is added to the cache.
        """
        self._update_head(head)
        if self._changes:
            self._changes.announce(head.name)
        if loaded is not None:
            self._add_to_cache(head, loaded)

    async def poll_forever(self) -> None:
        """Poll the database for the heads of the loaded models, until cancelled."""
        while True:
            started = time.monotonic()
            self._forget_unused()
            try:
                # This uses asyncio's threads. In the pool that requests share, the poll could wait
                # behind them.
                for head in await asyncio.to_thread(self._read_heads, list(self._heads)):
                    self._update_head(head)
                self._lease_ends_at = started + LEASE_SECONDS
            except Unavailable:
                pass  # GET /ready reports the outage.
            except Exception:
                log.exception("could not read which versions serve")
            self._polled.set()
            self._polled = asyncio.Event()
            await asyncio.sleep(_POLL_SECONDS)

    def _update_head(self, head: Head) -> None:
        """Remember `head`, unless a later revision of it is already known."""
        known = self._heads.get(head.name)
        if known is None or known.revision < head.revision:
            self._heads[head.name] = head
            self._retry_at.pop(head.name, None)

    async def _catch_up(self, name: str, token: bytes) -> None:
        """Read the head of `name` again if another API process has changed its token."""
        if self._tokens.get(name) != token:
            with suppress(Unavailable):
                for head in await self._query(models.heads, [name]):
                    self._update_head(head)
            self._tokens[name] = token

    def _cached(self, name: str, version: int | None) -> Entry | None:
        """Return the cached entry of a version, or None if it is not cached or may be gone."""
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

    def _previous_version(self, name: str) -> Entry | None:
        """Return the version that served last, to answer for one that cannot be loaded."""
        return self._cached(name, self._last_served[name]) if name in self._last_served else None

    async def _load(self, name: str, version: int | None) -> Entry:
        while True:
            head = await self._query(models.find, name)
            self._update_head(head)
            if entry := self._cached(name, version):
                return entry
            cached_sibling = next(
                (entry.loaded for key, entry in self.cache if key[0] == name), None
            )
            try:
                loaded = await anyio.to_thread.run_sync(
                    self._read_version, head, version, cached_sibling
                )
            except NotFound:
                # The serving version was replaced and deleted between the two reads.
                if version is None:
                    continue
                raise
            return self._add_to_cache(head, loaded)

    def _add_to_cache(self, head: Head, loaded: Loaded) -> Entry:
        """Add a version to the cache. If it is the serving one, drop the one that served before."""
        name, version = head.name, loaded.row.version
        # Another version may have come to serve while this one was loading.
        if version == self._heads.get(name, head).serving:
            # An optimisation loop would otherwise fill the cache with superseded versions.
            self.cache.drop((name, self._last_served.get(name)))
            self._last_served[name] = version
        return self.cache.add(loaded, head.deletions)

    def _forget_unused(self) -> None:
        """Drop versions that may have been deleted, and stop polling for uncached models."""
        for key, entry in list(self.cache):
            head = self._heads[key[0]]
            if key[1] != head.serving and entry.deletions != head.deletions:
                self.cache.drop(key)
        for name in self._heads.keys() - {key[0] for key, _ in self.cache} - set(self._loading):
            del self._heads[name]
            self._tokens.pop(name, None)
            self._last_served.pop(name, None)
            self._retry_at.pop(name, None)

    def _read_heads(self, names: list[str]) -> list[Head]:
        if not names:
            return []
        with self._database.read() as connection:
            return models.heads(connection, names)

    def _read_version(
        self, head: Head, version: int | None, cached_sibling: Loaded | None
    ) -> Loaded:
        """Load a version from the database, reusing the parts that `cached_sibling` shares."""
        with self._database.read() as connection:
            return versions.load(
                connection, versions.find(connection, head, version), near=cached_sibling
            )
