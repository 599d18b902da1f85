"""Every change to models and their jobs, each as one transaction.

One rule keeps re-distillation safe. A model has at most one such job, and whatever moves its
serving version, other than observing, cancels that job in the same transaction. So a job that
can still publish finds a serving version that is its own base plus later observations.
"""

import io
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

import sqlalchemy as sa

from distill import limits
from distill.errors import DistillError, TooLarge
from distill.hosting import HostedModel, Repeats, keeps_its_teacher, machine
from service.errors import Conflict, QueueFull, Unavailable
from service.jobs import publishing
from service.jobs.queue import Queue
from service.jobs.submission import Accepted, Redistillation
from service.settings import Settings
from service.storage import blobs, idempotency, jobs, models, versions
from service.storage.database import Database, lock
from service.storage.idempotency import Key
from service.storage.jobs import JobRow
from service.storage.models import Head
from service.storage.versions import Loaded, Origin, Version

log = logging.getLogger(__name__)

# After an automatic re-distillation has failed, the next waits until the pending observations have
# grown by this factor. Failures then number only the logarithm of the observations.
_RETRY_GROWTH = 2
# A model that takes no more observations waits this long instead, so that each refused observation
# does not start a job that fails again.
_RETRY_SECONDS = 60


@dataclass(frozen=True)
class ObservedVersion:
    """The outcome of observing.

    Attributes:
        head: the model's row.
        row: the version that holds the observations.
        loaded: that version in memory, or None if an earlier request with the same key made it.
        redistillation: the job that is to distil the version again, if it needs one.
        receipt: the `ids`, `surprise` and `warnings` of the new rows, and the number `skipped` as
            repeats.
    """

    head: Head
    row: Version
    loaded: Loaded | None
    redistillation: JobRow | None
    receipt: dict[str, Any]


class Catalog:
    def __init__(self, settings: Settings) -> None:
        self.database = Database(settings.database_url)
        self.database.migrate()
        self.queue = Queue(self.database)
        self._max_queued = settings.max_queued_jobs
        self._memory = machine.memory()
        self._keeps_uploads = settings.keep_uploads_days > 0

    def close(self) -> None:
        self.queue.close()
        self.database.close()

    def repeated(self, key: Key | None) -> JobRow | None:
        """Return the job that `key` has already made, or None if a new one may be submitted.

        Raise `QueueFull` if there is no room for a new one.
        """
        with self.database.read() as connection:
            return self._admit(connection, key)

    def submit(self, accepted: Accepted, content: IO[bytes], key: Key | None) -> JobRow:
        """Store the upload `content` and queue its job, unless `key` has already made one."""
        with blobs.staged(self.database, content) as blob, self.database.write() as connection:
            if job := self._admit(connection, key):
                return job
            if accepted.activate and not accepted.replace:
                publishing.require_no_observation_lost(connection, accepted.name)
            request = accepted.model_dump(mode="json")
            job = jobs.create(
                connection,
                accepted.name,
                "distill",
                request,
                payload=blob,
                warnings=accepted.warnings,
            )
            self._enqueue(connection, job, key)
        return job

    def request_redistillation(self, name: str, key: Key | None, **fields: Any) -> JobRow:
        """Queue a re-distillation. `fields` are those of `Redistillation` that callers choose."""
        with self.database.write() as connection:
            if job_id := idempotency.find_answer(connection, key):
                return jobs.find(connection, job_id)
            models.lock(connection, name)
            row = versions.find(connection, models.find(connection, name))
            last = _last_redistillation(connection, name)
            if last and last.active and not last.request["automatic"]:
                raise Conflict(
                    f"model: job {last.id} is distilling {name!r} again already; wait for it, or "
                    "cancel it",
                    code="already_redistilling",
                )
            _cancel_redistillation(
                connection, name, "a re-distillation that was asked for took its place"
            )
            job = _create_redistillation(connection, row, automatic=False, **fields)
            self._enqueue(connection, job, key)
        return job

    def cancel(self, job_id: str) -> JobRow:
        with self.database.write() as connection:
            with suppress(jobs.ClaimLost):
                jobs.cancel(connection, jobs.find(connection, job_id))
            job = jobs.find(connection, job_id)
        if job.state != "cancelled":
            raise Conflict(f"job: it has {job.state} already", code="job_finished")
        self.discard_uploads()
        return job

    def discard_uploads(self) -> None:
        """Delete the uploads of ended jobs, unless the settings keep them.

        If the database is unavailable, retention deletes them later.
        """
        if not self._keeps_uploads:
            with suppress(Unavailable):
                with self.database.write() as connection:
                    dropped = jobs.drop_uploads(connection, 0)
                blobs.release(self.database, *dropped)

    def publish(self, job: JobRow, model: HostedModel) -> JobRow:
        """Store a running job's model as a version, and mark the job as succeeded.

        Raise `jobs.ClaimLost` if the job has been cancelled, or has gone to another attempt.
        """
        with self._store_student(job.name, model) as (connection, student):
            jobs.require_claim(connection, job)
            warnings = list(model.fidelity.warnings)
            if job.kind == "redistill":
                forgot = bool(Redistillation.parse(job.request, "request").forget)
                row = publishing.add_redistilled(
                    connection, job.name, model, student, forgot=forgot
                )
            else:
                asked = Accepted.parse(job.request, "request")
                if asked.activate and not asked.replace:  # Observations may have come meanwhile.
                    publishing.require_no_observation_lost(connection, job.name)
                row = _add_independent(
                    connection, job.name, model, student, "distill", asked.activate
                )
                if asked.activate and versions.observed_since(connection, job.name, job.created_at):
                    warnings.append(
                        "observations that arrived after this job was submitted belong to the "
                        "earlier versions, and this one has not seen them"
                    )
            job = jobs.succeed(connection, job, row.version, warnings)
            if job.kind == "redistill":
                self._redistill_if_due(connection, row)
        return job

    def upload(
        self, name: str, model: HostedModel, *, activate: bool, replace: bool = False
    ) -> tuple[Head, Version]:
        """Store a model that was trained elsewhere as a new version."""
        with self._store_student(name, model) as (connection, student):
            if activate and not replace:
                publishing.require_no_observation_lost(connection, name, model)
            row = _add_independent(connection, name, model, student, "upload", activate)
            if activate:
                self._redistill_if_due(connection, row)
            return models.find(connection, name), row

    def observe(
        self,
        near: Loaded,
        x: Any,
        y: Any,
        noise: Any,
        base_version: int | None,
        key: Key | None,
        *,
        repeats: Repeats = "skip",
    ) -> ObservedVersion:
        """Add observations to whichever version is serving now, and serve the result.

        `near` is a loaded version that was serving a moment ago, and usually still is.
        """

        def condition(base: Loaded) -> tuple[HostedModel, Any]:
            model, news = base.model.observed(x, y, noise, repeats)
            costs = model.costs
            advice = "Distil it again, and observe less in between."
            needed = costs.model_bytes + costs.graph_bytes
            limits.require(needed, self._memory, "bytes of memory for this model", advice)
            return model.tried(model.observations_since_fit - base.row.observations_since_fit), news

        try:
            return self._observe(near, condition, base_version, key)
        except TooLarge as refusal:
            if refusal.code == "too_many_observations":
                self._redistill_full_model(near.row.model)
            raise

    def _observe(
        self,
        near: Loaded,
        condition: Callable[[Loaded], tuple[HostedModel, Any]],
        base_version: int | None,
        key: Key | None,
    ) -> ObservedVersion:
        # Conditioning is slow, so it is tried before the transaction. If it fails, it is repeated
        # inside and raises there, unless the request turns out to be a repeat of an earlier one.
        name = near.row.model
        conditioned = None
        with suppress(DistillError):
            conditioned = condition(near)
        with self.database.write() as connection:
            earlier = idempotency.find_answer(connection, key)
            models.lock(connection, name)
            head = models.find(connection, name)
            if earlier:
                receipt = earlier.pop("receipt")
                row = Version(**earlier)
                job = _last_redistillation(connection, name) if _needs_redistillation(row) else None
                return ObservedVersion(
                    head=head, row=row, loaded=None, redistillation=job, receipt=receipt
                )
            parent = versions.find(connection, head)
            if base_version not in (None, parent.version):
                raise Conflict(
                    f"base_version: {base_version} is not serving; {parent.version} is",
                    code="version_conflict",
                )
            if conditioned is None or near.row != parent:
                conditioned = condition(versions.load(connection, parent, near=near))
            model, news = conditioned
            model = model.numbered_from(news, head.next_id)
            receipt = model.receipt(news)
            row = parent
            if receipt["ids"]:  # If every row was a repeat, the serving version stays.
                head, row = publishing.add_observed(connection, parent, model)
            idempotency.store_answer(connection, key, vars(row) | {"receipt": receipt})
            job = self._redistill_if_due(connection, row)
        return ObservedVersion(
            head=head, row=row, loaded=Loaded(row, model), redistillation=job, receipt=receipt
        )

    def _redistill_full_model(self, name: str) -> None:
        """Queue a re-distillation of a model that has refused an observation for being full.

        Only an accepted observation starts one otherwise, so the model would stay full for ever.
        """
        with self._lock_model(name) as (connection, head):
            self._redistill_if_due(connection, versions.find(connection, head), full=True)

    def serve(self, name: str, version: int) -> Head:
        """Make `version` the serving version."""
        with self._lock_model(name) as (connection, head):
            versions.find(connection, head, version)
            _cancel_redistillation(connection, name, f"version {version} was chosen to serve")
            return models.serve(connection, name, version)

    def delete_version(self, name: str, version: int, *, scrub: bool = True) -> Head:
        """Delete a version that is not serving.

        With `scrub`, deleting the last version of a student also rewrites a SQLite file, so that no
        trace of it is left.
        """
        with self._lock_model(name) as (connection, head):
            if version == head.serving:
                raise Conflict(
                    f"version: {version} is serving; serve another first, or delete the model",
                    code="version_is_serving",
                )
            unused = versions.delete(connection, versions.find(connection, head, version))
            head = models.record_deletion(connection, name)
        blobs.release(self.database, *unused)
        if scrub and unused:
            self.database.scrub()
        return head

    def delete_model(self, name: str) -> Head | None:
        """Erase a model's versions and all the data that its jobs hold.

        Its unfinished jobs are cancelled, or they would bring it back. Return its row, or None if
        it had only jobs.
        """
        head = None
        unused: list[str] = []
        erased: list[JobRow] = []
        with self.database.write() as connection:
            models.lock(connection, name)
            if models.is_name(name):
                erased = jobs.erase(connection, name, "the model was deleted")
            if not erased or versions.numbers(connection, name):
                models.find(connection, name)
                unused = versions.delete_all(connection, name)
                idempotency.delete_observation_answers(connection, name)
                models.serve(connection, name, None)
                head = models.record_deletion(connection, name)
        blobs.release(self.database, *unused, *(job.payload for job in erased))
        self.database.scrub()
        return head

    @contextmanager
    def _lock_model(self, name: str) -> Iterator[tuple[sa.Connection, Head]]:
        """Open a transaction that holds the model's lock, and yield it with the model's row."""
        with self.database.write() as connection:
            models.lock(connection, name)
            yield connection, models.find(connection, name)

    @contextmanager
    def _store_student(self, name: str, model: HostedModel) -> Iterator[tuple[sa.Connection, str]]:
        """Store `model`'s student in a transaction that holds the model's lock.

        Yield the transaction and the student's id.
        """
        content = io.BytesIO(model.student_file())
        with blobs.staged(self.database, content) as blob, self.database.write() as connection:
            models.lock(connection, name)
            versions.add_student(connection, name, blob, model)
            yield connection, blob

    def _admit(self, connection: sa.Connection, key: Key | None) -> JobRow | None:
        """Return the job that `key` has already made. Otherwise raise if the queue is full."""
        if job_id := idempotency.find_answer(connection, key):
            return jobs.find(connection, job_id)
        lock(connection, "queue")
        if jobs.count_queued(connection, "distill") >= self._max_queued:
            raise QueueFull(
                f"{self._max_queued} jobs are waiting, which is the limit; try again later, or "
                "start another worker"
            )
        return None

    def _enqueue(self, connection: sa.Connection, job: JobRow, key: Key | None = None) -> None:
        self.queue.enqueue(connection, job)
        idempotency.store_answer(connection, key, job.id)
        log.info("job=%s model=%s queued to %s", job.id, job.name, job.kind)

    def _redistill_if_due(
        self, connection: sa.Connection, row: Version, *, full: bool = False
    ) -> JobRow | None:
        """Queue a re-distillation of the serving version `row` if it needs one, and return it.

        If the last one is still unfinished, or failed too recently, return that one instead.
        """
        if not _needs_redistillation(row):
            return None
        if not keeps_its_teacher(versions.describe(connection, row)["fidelity"]):
            return None
        last = _last_redistillation(connection, row.model)
        if last and (last.active or _is_too_soon_to_retry(last, row, full)):
            return last
        job = _create_redistillation(connection, row, automatic=True)
        self._enqueue(connection, job)
        return job


def _needs_redistillation(row: Version) -> bool:
    return row.stale or row.refit_due


def _add_independent(
    connection: sa.Connection,
    name: str,
    model: HostedModel,
    student: str,
    origin: Origin,
    activate: bool,
) -> Version:
    row = publishing.add_independent(connection, name, model, student, origin, activate)
    if activate:
        _cancel_redistillation(
            connection, name, f"version {row.version}, a newer model, is serving"
        )
    return row


def _create_redistillation(connection: sa.Connection, row: Version, **fields: Any) -> JobRow:
    request = Redistillation(student=row.student, pending=row.observations_since_fit, **fields)
    return jobs.create(connection, row.model, "redistill", request.model_dump(mode="json"))


def _last_redistillation(connection: sa.Connection, name: str) -> JobRow | None:
    return next(iter(jobs.page(connection, name=name, kind="redistill", limit=1)), None)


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


def _cancel_redistillation(connection: sa.Connection, name: str, reason: str) -> None:
    """Cancel the model's re-distillation as superseded, if one is unfinished."""
    if last := _last_redistillation(connection, name):
        with suppress(jobs.ClaimLost):
            jobs.cancel(connection, last, reason)
