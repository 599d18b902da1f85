"""Every change to models and their jobs, each as one transaction.

Whatever moves a model's serving version here also cancels its re-distillation; `redistilling.py`
says why. Observations are added by `observing.py`, and trials by `trials.py`.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import sqlalchemy as sa

from distill.hosting import HostedModel
from service.errors import Conflict, QueueFull, Unavailable
from service.jobs import publishing, redistilling
from service.jobs.observing import Observer
from service.jobs.queue import Queue
from service.jobs.submission import Accepted, Redistillation
from service.settings import Settings
from service.storage import blobs, campaigns, idempotency, jobs, models, versions
from service.storage.database import Database, lock
from service.storage.idempotency import Key
from service.storage.jobs import JobRow
from service.storage.models import Head
from service.storage.versions import Origin, Version


class Catalog:
    def __init__(self, settings: Settings) -> None:
        self.database = Database(settings.database_url)
        self.database.migrate()
        self.queue = Queue(self.database)
        observer = Observer(self.database, self.queue)
        self.observe, self.rehearse = observer.observe, observer.rehearse
        self._max_queued = settings.max_queued_jobs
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
            _require_consent(connection, accepted)
            if accepted.base_version is not None:
                publishing.require_no_rival(connection, accepted.name)
            request = accepted.model_dump(mode="json")
            job = jobs.create(
                connection,
                accepted.name,
                "distill",
                request,
                payload=blob,
                warnings=accepted.warnings,
            )
            self.queue.add(connection, job)
            idempotency.store_answer(connection, key, job.id)
        return job

    def request_redistillation(self, name: str, key: Key | None, **fields: Any) -> JobRow:
        """Queue a re-distillation. `fields` are those of `Redistillation` that callers choose."""
        with self.database.write() as connection:
            if job_id := idempotency.find_answer(connection, key):
                return jobs.find(connection, job_id)
            models.lock(connection, name)
            row = versions.find_serving(connection, name)
            job = redistilling.queue_requested(connection, self.queue, row, **fields)
            idempotency.store_answer(connection, key, job.id)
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
                _require_consent(connection, asked)  # The model may have changed meanwhile.
                row = _add_independent(
                    connection, job.name, model, student, "distill", asked.activate
                )
                if asked.goal is not None:
                    campaigns.set_goal(connection, job.name, asked.goal)
                if asked.activate and versions.observed_since(connection, job.name, job.created_at):
                    warnings.append(
                        "observations that arrived after this job was submitted belong to the "
                        "earlier versions, and this one has not seen them"
                    )
            job = jobs.succeed(connection, job, row.version, warnings)
            if job.kind == "redistill":
                redistilling.queue_if_due(connection, self.queue, row)
        return job

    def upload(
        self,
        name: str,
        model: HostedModel,
        *,
        activate: bool,
        replace: bool = False,
        base_version: int | None = None,
    ) -> tuple[Head, Version]:
        """Store a model that was trained elsewhere as a new version."""
        with self._store_student(name, model) as (connection, student):
            publishing.require_base_version(connection, name, base_version)
            if base_version is not None:
                publishing.require_no_rival(connection, name)
            if activate and not replace:
                publishing.require_no_observation_lost(connection, name, model)
            row = _add_independent(connection, name, model, student, "upload", activate)
            if activate:
                redistilling.queue_if_due(connection, self.queue, row)
            return models.find(connection, name), row

    def serve(self, name: str, version: int) -> Head:
        """Make `version` the serving version."""
        with self._lock_model(name) as (connection, head):
            versions.find(connection, head, version)
            redistilling.cancel(connection, name, f"version {version} was chosen to serve")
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
        """Erase a model's versions, its goal and trials, and all the data that its jobs hold.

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
                campaigns.erase(connection, name)
                idempotency.delete_answers_about(connection, name)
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


def _require_consent(connection: sa.Connection, asked: Accepted) -> None:
    """Raise if the job would take over from a version that its caller did not agree to give up."""
    publishing.require_base_version(connection, asked.name, asked.base_version)
    if asked.activate and not asked.replace:
        publishing.require_no_observation_lost(connection, asked.name)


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
        redistilling.cancel(connection, name, f"version {row.version}, a newer model, is serving")
    return row
