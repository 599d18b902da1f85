"""Prometheus metrics. No label takes its value from a caller's text."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from service.errors import Unavailable
from service.storage import jobs, workers
from service.storage.database import Database

# The variable by which Prometheus's client is told to keep its counts in files.
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"

_BUCKETS = (0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 60)
_METHODS = frozenset({"GET", "POST", "PUT", "DELETE"})


class Metrics:
    """With a `shared` folder, a scrape adds up the counts of all processes that use it."""

    def __init__(self, database: Database, shared: Path | None) -> None:
        self.registry = CollectorRegistry()
        self.registry.register(_Stored(database))
        if shared is None:
            ProcessCollector(registry=self.registry)
        else:
            MultiProcessCollector(self.registry, str(shared))  # type: ignore[no-untyped-call]
        own = self.registry if shared is None else None
        seconds = Histogram(
            "distill_request_seconds",
            "The time to answer a request.",
            ["method", "route", "status"],
            buckets=_BUCKETS,
            registry=own,
        )
        self._seconds = cache(seconds.labels)
        self._points = Counter("distill_points", "Points predicted.", registry=own)
        self._outside = Counter(
            "distill_points_out_of_domain", "Those outside their model's bounds.", registry=own
        )

    def count_request(self, method: str, route: str, status: int, start: float) -> None:
        labelled = self._seconds(method if method in _METHODS else "other", route, int(status))
        labelled.observe(time.perf_counter() - start)

    def count_points(self, points: int, outside: int) -> None:
        self._points.inc(points)
        if outside:
            self._outside.inc(outside)


class _Stored(Collector):
    """What all replicas share, read from the database at each scrape."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        found: list[Metric] = []
        with suppress(Unavailable), self._database.read() as connection:
            counts = jobs.count_by_state(connection)
            active = GaugeMetricFamily("distill_jobs", "Unfinished jobs.", labels=["state"])
            ended = CounterMetricFamily("distill_jobs_ended", "Ended jobs.", labels=["state"])
            for state in get_args(jobs.State):
                (active if state in jobs.ACTIVE else ended).add_metric([state], counts[state])
            alive = workers.count_alive(connection)
            found = [active, ended, GaugeMetricFamily("distill_workers", "Live workers.", alive)]
        yield GaugeMetricFamily("distill_database_up", "Whether the database answers.", bool(found))
        yield from found
