"""The Prometheus metrics. No label holds a caller's text, so the number of series is bounded."""

import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import get_args

import sqlalchemy as sa
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from service.storage import jobs, workers

# This environment variable makes the Prometheus client keep its counts in files in a folder.
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"

# The buckets run from the quickest prediction to a long call, in seconds.
_BUCKETS = (0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 60)
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "DELETE"})


class Metrics:
    """The request metrics of an API process.

    With a `shared` folder, a scrape adds up the counts of all processes that use that folder.
    """

    def __init__(self, shared: Path | None) -> None:
        self._registry = CollectorRegistry()
        if shared is None:
            ProcessCollector(registry=self._registry)
        else:
            MultiProcessCollector(self._registry, str(shared))  # type: ignore[no-untyped-call]
        registry = self._registry if shared is None else None
        seconds = Histogram(
            "distill_request_seconds",
            "The time to answer a request.",
            ["method", "route", "status"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self._seconds = cache(seconds.labels)
        self._points = Counter("distill_points", "Points predicted.", registry=registry)
        self._outside = Counter(
            "distill_points_out_of_domain",
            "Points outside their model's bounds.",
            registry=registry,
        )

    def render(self, stored: list[Metric]) -> bytes:
        """Return the text of a scrape.

        `stored` comes from `read_stored`, and is empty if the database did not answer.
        """
        up = GaugeMetricFamily("distill_database_up", "Whether the database answers.", bool(stored))
        return generate_latest(_Collected([up, *stored, *self._registry.collect()]))

    def count_request(self, method: str, route: str, status: int, start: float) -> None:
        labelled = self._seconds(method if method in _METHODS else "other", route, int(status))
        labelled.observe(time.perf_counter() - start)

    def count_points(self, points: int, outside: int) -> None:
        self._points.inc(points)
        if outside:
            self._outside.inc(outside)


def read_stored(connection: sa.Connection) -> list[Metric]:
    """Read the metrics of jobs and workers from the database. All replicas report the same."""
    counts = jobs.count_by_state(connection)
    active = GaugeMetricFamily("distill_jobs", "Unfinished jobs.", labels=["state"])
    ended = CounterMetricFamily("distill_jobs_ended", "Ended jobs.", labels=["state"])
    for state in get_args(jobs.JobState):
        family = active if state in jobs.ACTIVE else ended
        family.add_metric([state], counts[state])
    alive = workers.count_alive(connection)
    return [active, ended, GaugeMetricFamily("distill_workers", "Live workers.", alive)]


@dataclass(frozen=True)
class _Collected(Collector):
    """Presents a fixed list of metrics as the collector that `generate_latest` needs."""

    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics
