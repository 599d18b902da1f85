"""Workers' heartbeats. A worker counts as alive until its row's `alive_until` has passed."""

import sqlalchemy as sa

from service.storage.tables import Now, workers

_STOPPED = 0.0  # This `alive_until` marks a worker that is known to have ended.
_KEPT_SECONDS = 24 * 3600  # A dead worker's row stays until long after its jobs were recovered.


def record_heartbeat(connection: sa.Connection, worker: str, seconds: float) -> None:
    """Record that `worker` is alive, and will send its next heartbeat within `seconds`."""
    alive_until = Now() + seconds
    update = workers.update().where(workers.c.id == worker).values(alive_until=alive_until)
    if not connection.execute(update).rowcount:
        connection.execute(workers.insert().values(id=worker, alive_until=alive_until))


def mark_stopped(connection: sa.Connection, worker: str) -> None:
    """Record that `worker` has ended, so that its jobs need not wait for its timeout."""
    connection.execute(workers.update().where(workers.c.id == worker).values(alive_until=_STOPPED))


def count_alive(connection: sa.Connection) -> int:
    """Count the workers whose heartbeats are on time, whether they are busy or not."""
    return len(list_alive(connection, include_overdue=False))


def list_alive(connection: sa.Connection, *, include_overdue: bool) -> set[str]:
    """Return the ids of live workers. With `include_overdue`, only stopped ones are left out."""
    until = workers.c.alive_until
    alive = until != _STOPPED if include_overdue else until >= Now()
    return set(connection.scalars(sa.select(workers.c.id).where(alive)))


def delete_dead(connection: sa.Connection) -> None:
    connection.execute(workers.delete().where(workers.c.alive_until < Now() - _KEPT_SECONDS))
