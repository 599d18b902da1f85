"""Heartbeats. Each is a promise to send another before `alive_until`.

A worker has two rows. One keeps the jobs that it has. The other, its intake, says that it can
take more, and lapses alone when the worker has lost its way to the queue.
"""

import sqlalchemy as sa

from service.storage.tables import Now, workers

_INTAKE = "/intake"
_RETIRED = 0.0
_KEPT_SECONDS = 24 * 3600  # A dead worker's row, long after its jobs have gone to others.


def beat(connection: sa.Connection, worker: str, seconds: float) -> None:
    until = {"alive_until": Now() + seconds}
    if not connection.execute(
        workers.update().where(workers.c.id == worker).values(until)
    ).rowcount:
        connection.execute(workers.insert().values(id=worker, **until))


def beat_intake(connection: sa.Connection, worker: str, seconds: float) -> None:
    beat(connection, worker + _INTAKE, seconds)


def retire(connection: sa.Connection, worker: str) -> None:
    """Say that `worker` is gone for certain, so that no one waits for its heartbeat."""
    for row in (worker, worker + _INTAKE):
        connection.execute(workers.update().where(workers.c.id == row).values(alive_until=_RETIRED))


def count_alive(connection: sa.Connection) -> int:
    """Those that can take jobs, busy or not."""
    taking_jobs = workers.c.id.endswith(_INTAKE) & (workers.c.alive_until >= Now())
    return connection.execute(sa.select(sa.func.count()).where(taking_jobs)).scalar_one()


def presumed_alive(connection: sa.Connection, *, silent_too: bool) -> set[str]:
    until = workers.c.alive_until
    query = sa.select(workers.c.id).where(until != _RETIRED if silent_too else until >= Now())
    return set(connection.scalars(query))


def forget_the_dead(connection: sa.Connection) -> None:
    connection.execute(workers.delete().where(workers.c.alive_until < Now() - _KEPT_SECONDS))
