"""Idempotency keys. A key is stored in the transaction that does its request's work."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from distill.hosting import brief
from service.errors import Conflict
from service.storage.database import lock
from service.storage.tables import Now, idempotency_keys

_KEPT_SECONDS = 7 * 24 * 3600  # A caller that failed before a weekend can still try again.
_names_a_job = idempotency_keys.c.route.not_in(("observe", "trials"))


@dataclass(frozen=True)
class Key:
    """A caller's `key` on one route, and a hash of the request that came with it."""

    route: str
    key: str
    fingerprint: str


def find_answer(connection: sa.Connection, key: Key | None) -> Any:
    """Return the answer stored under `key`, or None.

    This locks the key, so a concurrent request with the same key waits here for the first.
    """
    if key is None:
        return None
    lock(connection, f"key {key.route} {key.key}")
    row = connection.execute(
        idempotency_keys.select().filter_by(route=key.route, key=key.key)
    ).first()
    if row is not None and row.fingerprint != key.fingerprint:
        raise Conflict(
            f"Idempotency-Key: {brief(key.key)} came with a different request before; give each "
            "request a key of its own",
            code="idempotency_conflict",
        )
    return None if row is None else row.answer


def store_answer(connection: sa.Connection, key: Key | None, answer: Any) -> None:
    if key is not None:
        connection.execute(idempotency_keys.insert(), {**vars(key), "answer": answer})


def delete_answers_about(connection: sa.Connection, model: str) -> None:
    """Delete the stored answers about observations and trials of `model`, which quote values."""
    lock(connection, "retention")
    of_model = idempotency_keys.c.answer["model"].as_string() == model
    connection.execute(idempotency_keys.delete().where(~_names_a_job, of_model))


def expire(connection: sa.Connection, job_seconds: float) -> None:
    """Delete old keys. One that names a job goes no later than the job, after `job_seconds`."""
    lock(connection, "retention")
    age = Now() - idempotency_keys.c.created_at
    old = (age > _KEPT_SECONDS) | (_names_a_job & (age > job_seconds))
    connection.execute(idempotency_keys.delete().where(old))
