"""What the service answers with."""

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from distill import errors
from distill.errors import DistillError, DistillWarning
from distill.prediction import Prediction

if TYPE_CHECKING:
    from distill.client.calls import Client

_WAIT_SECONDS, _WATCH_SECONDS = 20.0, 0.5


@dataclass(slots=True, eq=False, kw_only=True)
class ServedPrediction(Prediction):
    """A prediction, and the version that made it."""

    model: str
    version: int


@dataclass(frozen=True)
class Job:
    """A job as it was when it was last read."""

    _client: "Client" = field(repr=False, compare=False)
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
            job = self._client.job(
                self.id, wait=min(left, _WATCH_SECONDS if progress else _WAIT_SECONDS)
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
        return self._client.cancel(self.id)


@dataclass(frozen=True)
class Observed:
    """The version that has seen an observation. If it is `stale`, `redistillation` is the job."""

    model: str
    version: int
    observations_since_fit: int
    stale: bool
    redistillation: Job | None


def announce(messages: Sequence[str]) -> None:
    for message in messages:
        warnings.warn(message, DistillWarning, stacklevel=3)
