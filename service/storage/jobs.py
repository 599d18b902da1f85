"""Job rows. Every change of state is one guarded UPDATE whose row count is checked.

    queued <-> running -> succeeded
       |          |
       +----------+-----> failed, cancelled

`attempt` rises each time a worker claims the job. A worker's writes hold only while the job is
running under the attempt that it claimed, so one that was given up for dead changes nothing.
"""

import re
import uuid
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import sqlalchemy as sa

from distill.hosting import brief
from service.errors import NotFound
from service.storage.database import lock
from service.storage.tables import Now, forgotten_jobs, jobs

Kind: TypeAlias = Literal["distill", "redistill"]
JobState: TypeAlias = Literal["queued", "running", "succeeded", "failed", "cancelled"]

ACTIVE = ("queued", "running")
# A job outlasts a few unlucky crashes, but one that always kills its process fails in the end.
MAX_CRASHES = 5

_is_active = jobs.c.state.in_(ACTIVE)
_COLUMNS = (*jobs.c, (Now() - jobs.c.finished_at).label("seconds_since_finish"))


class ClaimLost(Exception):
    """A guarded UPDATE matched no row: the job has ended, or has gone to another attempt."""


@dataclass(frozen=True)
class JobRow:
    """A job's row.

    Attributes:
        number: the job's place in the order of submission.
        name: the name of the model that it is for.
        request: an `Accepted` or a `Redistillation` as JSON; empty once the model is deleted.
        payload: the id of the blob that holds its upload, while that is kept.
        version: the version that it published.
    """

    number: int
    id: str
    name: str
    kind: Kind
    request: dict[str, Any]
    payload: str | None
    state: JobState
    stage: str
    progress: float
    kl: float | None
    worker: str | None
    attempt: int
    crashes: int
    version: int | None
    error: str | None
    code: str | None
    warnings: list[str]
    created_at: float
    started_at: float | None
    finished_at: float | None
    seconds_since_finish: float | None

    @property
    def active(self) -> bool:
        return self.state in ACTIVE


def create(
    connection: sa.Connection,
    name: str,
    kind: Kind,
    request: dict[str, Any],
    *,
    payload: str | None = None,
    warnings: Sequence[str] = (),
) -> JobRow:
    insert = jobs.insert().values(
        id=uuid.uuid4().hex,
        name=name,
        kind=kind,
        request=request,
        payload=payload,
        warnings=list(warnings),
        attempt=0,
        crashes=0,
        **_queued_values(),
    )
    return JobRow(**connection.execute(insert.returning(*_COLUMNS)).one()._asdict())


def find(connection: sa.Connection, job_id: str) -> JobRow:
    found = re.fullmatch("[0-9a-f]{32}", job_id) and _select(connection, jobs.c.id == job_id)
    if not found:
        raise NotFound(f"job: there is none with the id {brief(job_id)}", code="unknown_job")
    return found[0]


def page(
    connection: sa.Connection,
    *,
    limit: int,
    after: str | None = None,
    name: str | None = None,
    state: JobState | None = None,
    kind: Kind | None = None,
) -> list[JobRow]:
    """List the jobs that match, newest first, starting after the job whose id is `after`."""
    wanted = {"name": name, "state": state, "kind": kind}
    conditions = [jobs.c[column] == value for column, value in wanted.items() if value is not None]
    if after is not None:
        conditions.append(jobs.c.number < find(connection, after).number)
    return _select(connection, *conditions, limit=limit)


def active(connection: sa.Connection, name: str | None = None) -> list[JobRow]:
    return _select(connection, _is_active, sa.true() if name is None else jobs.c.name == name)


def running_on(connection: sa.Connection, worker: str) -> list[JobRow]:
    return _select(connection, jobs.c.state == "running", jobs.c.worker == worker)


def count_queued(connection: sa.Connection, kind: Kind) -> int:
    query = sa.select(sa.func.count()).where(jobs.c.state == "queued", jobs.c.kind == kind)
    return connection.execute(query).scalar_one()


def count_by_state(connection: sa.Connection) -> Counter[str]:
    """Count all the jobs that there have ever been, including those that retention deleted."""
    kept = sa.select(jobs.c.state, sa.func.count()).group_by(jobs.c.state)
    counts: Counter[str] = Counter()
    for row in connection.execute(sa.union_all(forgotten_jobs.select(), kept)).mappings():
        counts[row["state"]] += row["total"]
    return counts


def claim(connection: sa.Connection, job_id: str, worker: str) -> JobRow:
    """Start an attempt at a queued job, or at one that `worker` itself has left as running.

    A worker leaves a job as running if it loses the database before it can requeue the job.
    """
    free = (jobs.c.state == "queued") | ((jobs.c.state == "running") & (jobs.c.worker == worker))
    return _update(
        connection,
        (jobs.c.id == job_id) & free,
        state="running",
        stage="starting",
        worker=worker,
        attempt=jobs.c.attempt + 1,
        started_at=Now(),
    )


def require_claim(connection: sa.Connection, job: JobRow) -> None:
    """Raise `ClaimLost` unless the job is still running under the attempt in `job`."""
    if not _select(connection, _is_claimed(job)):
        raise ClaimLost


def record_progress(
    connection: sa.Connection, job: JobRow, stage: str, progress: float, kl: float | None
) -> None:
    _update(connection, _is_claimed(job), stage=stage, progress=progress, kl=kl)


def requeue(connection: sa.Connection, job: JobRow) -> JobRow:
    """Queue a running job again, without counting its attempt as a crash."""
    return _update(connection, _is_claimed(job), **_queued_values())


def record_crash(connection: sa.Connection, job: JobRow, cause: str) -> JobRow:
    """End an attempt whose process died. Requeue the job, or fail it at `MAX_CRASHES`."""
    if job.crashes + 1 < MAX_CRASHES:
        return _update(connection, _is_claimed(job), crashes=job.crashes + 1, **_queued_values())
    return fail(connection, job, f"gave up after {MAX_CRASHES} attempts: {cause}", "crashed")


def succeed(
    connection: sa.Connection, job: JobRow, version: int, warnings: Sequence[str]
) -> JobRow:
    distinct = list(dict.fromkeys([*job.warnings, *warnings]))
    return _finish(
        connection, _is_claimed(job), "succeeded", progress=1.0, version=version, warnings=distinct
    )


def fail(connection: sa.Connection, job: JobRow, error: str, code: str) -> JobRow:
    same_attempt = (
        (jobs.c.id == job.id) & (jobs.c.attempt == job.attempt) & (jobs.c.state == job.state)
    )
    # PostgreSQL's text cannot hold a NUL, nor either database's a lone surrogate.
    text = error.replace("\0", "").encode(errors="replace").decode()
    return _finish(connection, _is_active & same_attempt, "failed", error=text, code=code)


def cancel(connection: sa.Connection, job: JobRow, reason: str | None = None) -> JobRow:
    """Cancel the job, at whichever attempt. Give a `reason` only if no user asked for this."""
    code = "superseded" if reason else None
    return _finish(
        connection, _is_active & (jobs.c.id == job.id), "cancelled", error=reason, code=code
    )


def erase(connection: sa.Connection, name: str, reason: str) -> list[JobRow]:
    """Cancel the jobs of `name`, and blank each field that can hold or quote its user's data.

    The rows stay, so that whoever follows a job learns how it ended. Return the jobs that still
    had their data, whose uploads the caller must release.
    """
    # Retention updates ended jobs too, perhaps in another order, which could deadlock.
    lock(connection, "retention")
    has_data = (jobs.c.name == name) & (sa.cast(jobs.c.request, sa.Text) != "{}")
    found = _select(connection, has_data)
    for job in found:
        if job.active:
            with suppress(ClaimLost):
                cancel(connection, job, reason)
        connection.execute(
            jobs.update()
            .where(jobs.c.id == job.id)
            .values(
                request={},
                payload=None,
                warnings=[],
                stage="done",
                error=sa.case((jobs.c.error.is_not(None), reason)),
            )
        )
    return found


def drop_uploads(connection: sa.Connection, seconds: float) -> list[str]:
    """Detach the uploads of jobs that ended at least `seconds` ago, and return their blobs' ids."""
    lock(connection, "retention")
    old = jobs.c.payload.is_not(None) & (jobs.c.finished_at <= Now() - seconds)
    dropped = list(connection.scalars(sa.select(jobs.c.payload).where(old)))
    for blob in dropped:
        connection.execute(jobs.update().where(jobs.c.payload == blob).values(payload=None))
    return dropped


def delete_old(connection: sa.Connection, seconds: float) -> None:
    """Delete the jobs that ended over `seconds` ago. They still count in `count_by_state`."""
    lock(connection, "retention")
    old = jobs.delete().where(jobs.c.finished_at < Now() - seconds)
    for state, number in Counter(connection.scalars(old.returning(jobs.c.state))).items():
        row = forgotten_jobs.update().filter_by(state=state)
        if not connection.execute(row.values(total=forgotten_jobs.c.total + number)).rowcount:
            connection.execute(forgotten_jobs.insert().values(state=state, total=number))


def _queued_values() -> dict[str, Any]:
    return {"state": "queued", "stage": "queued", "progress": 0.0, "kl": None, "worker": None}


def _is_claimed(job: JobRow) -> sa.ColumnElement[bool]:
    return (jobs.c.id == job.id) & (jobs.c.state == "running") & (jobs.c.attempt == job.attempt)


def _finish(
    connection: sa.Connection, guard: sa.ColumnElement[bool], state: JobState, **values: Any
) -> JobRow:
    # A failed job keeps the stage at which it failed.
    stage = "done" if state == "succeeded" else jobs.c.stage
    return _update(connection, guard, state=state, stage=stage, finished_at=Now(), **values)


def _update(connection: sa.Connection, guard: sa.ColumnElement[bool], **values: Any) -> JobRow:
    row = connection.execute(jobs.update().where(guard).values(values).returning(*_COLUMNS)).first()
    if row is None:
        raise ClaimLost
    return JobRow(**row._asdict())


def _select(
    connection: sa.Connection, *conditions: sa.ColumnElement[bool], limit: int | None = None
) -> list[JobRow]:
    query = sa.select(*_COLUMNS).where(*conditions).order_by(jobs.c.number.desc()).limit(limit)
    return [JobRow(**row._asdict()) for row in connection.execute(query)]
