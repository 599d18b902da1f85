"""Queues and cancels re-distillations. Each function needs the model's lock.

One rule keeps re-distillation safe. A model has at most one such job, and whatever moves its
serving version, other than observing, cancels that job in the same transaction. So a job that
can still publish finds a serving version that is its own base plus later observations.
"""

from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from distill.hosting import keeps_its_teacher
from service.errors import Conflict
from service.jobs.queue import Queue
from service.jobs.submission import Redistillation
from service.storage import jobs, versions
from service.storage.jobs import JobRow
from service.storage.versions import Version

# After an automatic re-distillation has failed, the next waits until the pending observations have
# grown by this factor. Failures then number only the logarithm of the observations.
_RETRY_GROWTH = 2
# A model that takes no more observations waits this long instead, so that each refused observation
# does not start a job that fails again.
_RETRY_SECONDS = 60


def is_due(row: Version) -> bool:
    return row.stale or row.refit_due


def latest(connection: sa.Connection, name: str) -> JobRow | None:
    return next(iter(jobs.page(connection, name=name, kind="redistill", limit=1)), None)


def queue_requested(connection: sa.Connection, queue: Queue, row: Version, **fields: Any) -> JobRow:
    """Queue a re-distillation that a caller asked for, in place of any automatic one."""
    last = latest(connection, row.model)
    if last and last.active and not last.request["automatic"]:
        raise Conflict(
            f"model: job {last.id} is distilling {row.model!r} again already; wait for it, or "
            "cancel it",
            code="already_redistilling",
        )
    cancel(connection, row.model, "a re-distillation that was asked for took its place")
    return _queue(connection, queue, row, automatic=False, **fields)


def queue_if_due(
    connection: sa.Connection, queue: Queue, row: Version, *, full: bool = False
) -> JobRow | None:
    """Queue a re-distillation of the serving version `row` if it needs one, and return it.

    If the last one is still unfinished, or failed too recently, return that one instead.
    """
    if not is_due(row) or not keeps_its_teacher(versions.describe(connection, row)["fidelity"]):
        return None
    last = latest(connection, row.model)
    if last and (last.active or _is_too_soon_to_retry(last, row, full)):
        return last
    return _queue(connection, queue, row, automatic=True)


def cancel(connection: sa.Connection, name: str, reason: str) -> None:
    """Cancel the model's re-distillation as superseded, if one is unfinished."""
    if last := latest(connection, name):
        with suppress(jobs.ClaimLost):
            jobs.cancel(connection, last, reason)


def _queue(connection: sa.Connection, queue: Queue, row: Version, **fields: Any) -> JobRow:
    request = Redistillation(student=row.student, pending=row.observations_since_fit, **fields)
    job = jobs.create(connection, row.model, "redistill", request.model_dump(mode="json"))
    queue.add(connection, job)
    return job


def _is_too_soon_to_retry(ended: JobRow, row: Version, full: bool) -> bool:
    """Return whether to wait, since an automatic re-distillation failed or a user cancelled it.

    The wait ends when the pending observations have doubled. Those of a `full` model cannot, so it
    waits for a fixed time instead.
    """
    if full and (ended.seconds_since_finish or 0) > _RETRY_SECONDS:
        return False
    if ended.request.get("student") != row.student:  # A deleted model's request is empty.
        return False
    request = Redistillation.parse(ended.request, "request")
    return (
        request.automatic
        and ended.state != "succeeded"
        and ended.code != "superseded"
        and row.observations_since_fit < _RETRY_GROWTH * max(request.pending, 1)
    )
