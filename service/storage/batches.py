"""Stored observations, as batches that each point at the one before.

A version names its newest batch. After a rollback two batches follow the same one, so they form a
tree in which every observation is stored once.
"""

import uuid

import sqlalchemy as sa

from distill import limits
from distill.hosting import Observations, dump_observations, load_observations
from service.storage.tables import batches, versions


def append(
    connection: sa.Connection, model: str, previous: str | None, observations: Observations
) -> str | None:
    """Store `observations` after the batch `previous`, and return the newest batch's id."""
    for start in range(0, len(observations), limits.PENDING_OBSERVATIONS):
        data = dump_observations(observations[start : start + limits.PENDING_OBSERVATIONS])
        row = {"id": uuid.uuid4().hex, "model": model, "previous": previous, "data": data}
        connection.execute(batches.insert(), row)
        previous = str(row["id"])
    return previous


def read(
    connection: sa.Connection,
    newest: str | None,
    *,
    known: tuple[str | None, Observations] | None = None,
) -> Observations | None:
    """Return the observations up to and including the batch `newest`, or None if there are none.

    They are in order, oldest first. `known` is a batch's id and the observations up to it. If that
    batch is an ancestor of `newest`, only the batches after it are read.
    """
    stop, earlier = known or (None, None)
    if newest == stop:
        return earlier
    columns = (batches.c.previous, batches.c.data)
    depth = sa.literal_column("0", sa.Integer).label("depth")
    chain = sa.select(*columns, depth).where(batches.c.id == newest).cte(recursive=True)
    chain = chain.union_all(
        sa.select(*columns, chain.c.depth + 1).where(
            batches.c.id == chain.c.previous, batches.c.id.is_distinct_from(stop)
        )
    )
    rows = connection.execute(sa.select(chain).order_by(chain.c.depth.desc())).all()
    if not rows:
        return None
    parts = [load_observations(row.data) for row in rows]
    if earlier is not None and rows[0].previous is not None:
        parts.insert(0, earlier)
    return Observations.concatenate(parts)


def prune(connection: sa.Connection, batch: str | None) -> None:
    """Delete `batch` and its ancestors, stopping at the first that a version still needs."""
    later = batches.alias()
    while batch is not None:
        batch = connection.scalar(
            batches.delete()
            .where(
                batches.c.id == batch,
                ~sa.exists().where(versions.c.batch == batch),
                ~sa.exists().where(later.c.previous == batch),
            )
            .returning(batches.c.previous)
        )


def delete_all(connection: sa.Connection, model: str) -> None:
    connection.execute(batches.delete().where(batches.c.model == model))
