"""The records that the client returns, and the requests by which a `Job` waits or is cancelled."""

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
from distill.data.inputs import Level
from distill.errors import DistillError, DistillWarning
from distill.optimize.suggestion import Suggestion
from distill.prediction import Prediction

# One long poll for a job lasts this long, which is under the timeouts of common proxies.
_LONG_POLL_SECONDS = 20.0
# Polls are shorter while progress is shown, so that the display keeps moving.
_PROGRESS_POLL_SECONDS = 0.5


@dataclass(slots=True, eq=False, kw_only=True)
class ServedPrediction(Prediction):
    """A `Prediction` from the service, with the name and version of the model that made it."""

    model: str
    version: int


@dataclass(slots=True, eq=False, kw_only=True)
class ServedSuggestion(Suggestion):
    """A `Suggestion` from the service, with the name and version of the model that made it."""

    model: str
    version: int


@dataclass(frozen=True)
class Job:
    """A snapshot of a job on the service. It does not change when the job does."""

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
        """Wait until the job has succeeded, and return its final snapshot.

        Raises the job's error if it fails or is cancelled. After `timeout` seconds, raises with the
        code "timeout" and leaves the job running. `progress` is called with the latest snapshot
        about twice a second.
        """
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        poll_seconds = _PROGRESS_POLL_SECONDS if progress else _LONG_POLL_SECONDS
        while True:
            remaining = max(deadline - time.monotonic(), 0)
            job = read_job(self._http, self.id, min(remaining, poll_seconds))
            if progress:
                progress(job)
            if job.state == "succeeded":
                issue_warnings(job.warnings)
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
        """Cancel the job, and return its new snapshot."""
        return cancel_job(self._http, self.id)


@dataclass(frozen=True)
class Observed:
    """The result of `Client.observe`.

    Attributes:
        version: the version that is conditioned on the new rows.
        stale: whether the model has so many observations that it should be distilled again.
        redistillation: the job that distils it again, if it is `stale` or a refit is due.
        ids: the ids of the N rows that were added.
        surprise: each value's distance from its prediction in standard deviations, N x p. It is NaN
            for a value that was not measured.
        skipped: how many rows were not added, because the model had them already.
    """

    model: str
    version: int
    observations_since_fit: int
    stale: bool
    redistillation: Job | None
    ids: list[int]
    surprise: Floats = field(compare=False)
    skipped: int


@dataclass(frozen=True)
class Trial:
    """A point `x` that has been handed out to be measured, as `{input: value}`."""

    id: int
    x: dict[str, Level]


def parse_trials(answer: Mapping[str, Any]) -> list[Trial]:
    return [Trial(id=trial["id"], x=trial["x"]) for trial in answer["trials"]]


def parse_job(http: Transport, answer: Mapping[str, Any]) -> Job:
    """Build a `Job` from the service's JSON."""
    values = {item.name: answer[item.name] for item in fields(Job) if item.repr}
    for name in ("created_at", "started_at", "finished_at"):
        values[name] = values[name] and datetime.fromisoformat(values[name])
    return Job(http, **values)


def parse_observed(http: Transport, answer: Mapping[str, Any]) -> Observed:
    """Build an `Observed` from the JSON that POST /observe answers with."""
    job = answer["redistillation"]
    return Observed(
        model=answer["model"],
        version=answer["version"],
        observations_since_fit=answer["observations_since_fit"],
        stale=answer["stale"],
        redistillation=parse_job(http, job) if job else None,
        ids=answer["ids"],
        surprise=np.array(answer["surprise"], float) if answer["surprise"] else np.empty((0, 0)),
        skipped=answer["skipped"],
    )


def read_job(http: Transport, job_id: str, wait: float) -> Job:
    path = route("jobs", job_id)
    return parse_job(http, http.call("GET", path, params={"wait": wait}, extra_seconds=wait))


def cancel_job(http: Transport, job_id: str) -> Job:
    return parse_job(http, http.call("DELETE", route("jobs", job_id), retryable=True))


def issue_warnings(messages: Sequence[str]) -> None:
    """Issue each message as a `DistillWarning`, attributed to the caller of the client's method."""
    for message in messages:
        warnings.warn(message, DistillWarning, stacklevel=3)
