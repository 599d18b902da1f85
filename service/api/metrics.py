"""Prometheus metrics. No label takes its value from a caller's text."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import get_args

import numpy as np
from numpy.typing import NDArray
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.errors import Unavailable
from service.storage import jobs, workers
from service.storage.database import Database

_BUCKETS = (0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 60)
_METHODS = frozenset({"GET", "POST", "PUT", "DELETE"})


class Metrics:
    def __init__(self, database: Database) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.registry.register(_Stored(database))
        seconds = Histogram(
            "distill_request_seconds",
            "The time to answer a request.",
            ["method", "route", "status"],
            buckets=_BUCKETS,
            registry=self.registry,
        )
        self.request_seconds = cache(seconds.labels)
        self._points = Counter("distill_points", "Points predicted.", registry=self.registry)
        self._outside = Counter(
            "distill_points_out_of_domain",
            "Those outside their model's bounds.",
            registry=self.registry,
        )

    def count_points(self, in_domain: NDArray[np.bool_]) -> None:
        self._points.inc(in_domain.size)
        if outside := in_domain.size - int(np.count_nonzero(in_domain)):
            self._outside.inc(outside)


class Timing:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start, status = time.perf_counter(), 500

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, watched)
        finally:
            method = scope["method"] if scope["method"] in _METHODS else "other"
            route = getattr(scope.get("route"), "path", "none")
            self._metrics.request_seconds(method, route, int(status)).observe(
                time.perf_counter() - start
            )


class _Stored(Collector):
    """What all replicas share, read from the database at each scrape."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        found: list[GaugeMetricFamily] = []
        with suppress(Unavailable), self._database.read() as connection:
            counts = jobs.count_by_state(connection)
            states = GaugeMetricFamily("distill_jobs", "Jobs in each state.", labels=["state"])
            for state in get_args(jobs.State):
                states.add_metric([state], counts.get(state, 0))
            alive = workers.count_alive(connection)
            found = [states, GaugeMetricFamily("distill_workers", "Workers that are alive.", alive)]
        yield GaugeMetricFamily("distill_database_up", "Whether the database answers.", bool(found))
        yield from found
