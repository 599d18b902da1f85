"""Heartbeats. Each is a promise to send another before `alive_until`."""

import sqlalchemy as sa

from service.storage.tables import Now, workers

_RETIRED = 0.0


def beat(connection: sa.Connection, worker: str, seconds: float) -> None:
    until = {"alive_until": Now() + seconds}
    if not connection.execute(
        workers.update().where(workers.c.id == worker).values(until)
    ).rowcount:
        connection.execute(workers.insert().values(id=worker, **until))


def retire(connection: sa.Connection, worker: str) -> None:
    """Say that `worker` is gone for certain, so that no one waits for its heartbeat."""
    connection.execute(workers.update().where(workers.c.id == worker).values(alive_until=_RETIRED))


def count_alive(connection: sa.Connection) -> int:
    return connection.execute(
        sa.select(sa.func.count()).where(workers.c.alive_until >= Now())
    ).scalar_one()


def gone(connection: sa.Connection, *, silent_too: bool) -> list[str]:
    condition = workers.c.alive_until < Now() if silent_too else workers.c.alive_until == _RETIRED
    return list(connection.scalars(sa.select(workers.c.id).where(condition)))


def forget(connection: sa.Connection, worker: str) -> None:
    connection.execute(
        workers.delete().where(workers.c.id == worker, workers.c.alive_until < Now())
    )
