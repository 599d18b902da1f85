"""What the service answers with, and the two calls by which a job follows and cancels itself."""

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any

import numpy as np

from distill import errors
from distill.backends.ops import Floats
from distill.client.transport import Transport, route
from distill.errors import DistillError, DistillWarning
from distill.optimize.suggestion import Suggestion
from distill.prediction import Prediction

_WAIT_SECONDS = 20.0  # One request's wait for a job, under the timeouts of common proxies.
_WATCH_SECONDS = 0.5  # The same while progress is shown, which should look alive.


@dataclass(slots=True, eq=False, kw_only=True)
class ServedPrediction(Prediction):
    """A prediction, and the version that made it."""

    model: str
    version: int


@dataclass(slots=True, eq=False, kw_only=True)
class ServedSuggestion(Suggestion):
    """A suggestion, and the version that made it."""

    model: str
    version: int


@dataclass(frozen=True)
class Job:
    """A job as it was when it was last read."""

    _http: Transport = field(repr=False, compare=False)
    id: str
    name: str
    kind: str
    state: str
    stage: str
    progress: float
    kl: float | None
    version: int | None
    error: str | None
    code: str | None
    warnings: list[str]
    attempt: int
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    def wait(
        self, timeout: float | None = None, *, progress: Callable[["Job"], None] | None = None
    ) -> "Job":
        """The job once it has succeeded. `progress` is called with it about twice a second.

        Raises the job's error if it fails or is cancelled. After `timeout` seconds, raises with
        the code "timeout" and leaves the job running.
        """
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            left = max(deadline - time.monotonic(), 0)
            job = read_job(
                self._http, self.id, min(left, _WATCH_SECONDS if progress else _WAIT_SECONDS)
            )
            if progress:
                progress(job)
            if job.state == "succeeded":
                announce(job.warnings)
                return job
            if job.state == "failed":
                raise errors.TrainingFailed(f"job {job.id} failed: {job.error}", code=job.code)
            if job.state == "cancelled":
                reason = f": {job.error}" if job.error else ""
                raise DistillError(
                    f"job {job.id} was cancelled{reason}", code=job.code or "cancelled"
                )
            if time.monotonic() >= deadline:
                message = "; ".join([f"job {job.id} is still {job.state}", *job.warnings])
                raise DistillError(message, code="timeout")

    def cancel(self) -> "Job":
        return cancel_job(self._http, self.id)


@dataclass(frozen=True)
class Observed:
    """The version that has seen an observation.

    Attributes:
        redistillation: the job that distils it again, if it is `stale` or due a refit.
        ids: those of the N rows that were added.
        surprise: N x p, with NaN for what was not measured.
        skipped: how many rows were not added, because the model had them already.
    """

    model: str
    version: int
    observations_since_fit: int
    stale: bool
    redistillation: Job | None
    ids: list[int] = field(default_factory=list)
    surprise: Floats = field(default_factory=lambda: np.empty((0, 0)), compare=False)
    skipped: int = 0


def job_from(http: Transport, answer: Mapping[str, Any]) -> Job:
    values = {item.name: answer[item.name] for item in fields(Job) if item.repr}
    for name in ("created_at", "started_at", "finished_at"):
        values[name] = values[name] and datetime.fromisoformat(values[name])
    return Job(http, **values)


def read_job(http: Transport, job_id: str, wait: float) -> Job:
    path = route("jobs", job_id)
    return job_from(http, http.call("GET", path, params={"wait": wait}, extra_seconds=wait))


def cancel_job(http: Transport, job_id: str) -> Job:
    return job_from(http, http.call("DELETE", route("jobs", job_id), safe=True))


def announce(messages: Sequence[str]) -> None:
    for message in messages:
        warnings.warn(message, DistillWarning, stacklevel=3)
