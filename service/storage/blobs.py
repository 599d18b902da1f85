"""Uploads and students, in chunks that are committed one by one so that no writer waits long."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from typing import IO

import sqlalchemy as sa

from service.errors import Unavailable
from service.storage.database import Database
from service.storage.tables import Now, blobs, chunks, jobs, students

CHUNK_BYTES = 4 * 2**20  # Committed in tens of milliseconds, which is what other writers wait.

# A blob that nothing refers to may be one that is still being written.
_GRACE_SECONDS = 3600

_unused = ~sa.exists().where(students.c.blob == blobs.c.id) & ~sa.exists().where(
    jobs.c.payload == blobs.c.id
)


@contextmanager
def staged(database: Database, file: IO[bytes]) -> Iterator[str]:
    """Store `file` and give its id. It is kept only if the block commits a row that names it."""
    blob = uuid.uuid4().hex
    with database.write() as connection:
        connection.execute(blobs.insert().values(id=blob))
    try:
        for position, data in enumerate(pieces(file)):
            with database.write() as connection:
                connection.execute(
                    chunks.insert(), {"blob": blob, "position": position, "data": data}
                )
        yield blob
    finally:
        release(database, blob)


def pieces(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    while data := file.read(CHUNK_BYTES):
        yield data


def read(connection: sa.Connection, blob: str) -> Iterator[bytes]:
    return takewhile(bool, (chunk(connection, blob, position) for position in count()))


def stream(database: Database, blob: str) -> Iterator[bytes]:
    """`read` for a slow reader, who holds no connection between the chunks."""
    for position in count():
        with database.read() as connection:
            data = chunk(connection, blob, position)
        if not data:
            return
        yield data


def size(connection: sa.Connection, blob: str) -> int:
    total = sa.func.sum(sa.func.length(chunks.c.data))
    return connection.scalar(sa.select(total).where(chunks.c.blob == blob)) or 0


def chunk(connection: sa.Connection, blob: str, position: int) -> bytes:
    where = (chunks.c.blob == blob) & (chunks.c.position == position)
    return connection.scalar(sa.select(chunks.c.data).where(where)) or b""


def release(database: Database, *candidates: str | None) -> None:
    """Delete those that nothing refers to. What cannot go now is left for `collect`."""
    with suppress(Unavailable):
        for blob in filter(None, candidates):
            with database.write() as connection:
                gone = connection.execute(
                    blobs.delete().where(blobs.c.id == blob, _unused)
                ).rowcount
            if gone:
                _delete_chunks(database, chunks.c.blob == blob)


def collect(database: Database) -> None:
    """Delete what interrupted writers and deleters left behind."""
    with database.write() as connection:
        old = blobs.c.created_at < Now() - _GRACE_SECONDS
        connection.execute(blobs.delete().where(old, _unused))
    _delete_chunks(database, ~sa.exists().where(blobs.c.id == chunks.c.blob))


def _delete_chunks(database: Database, which: sa.ColumnElement[bool]) -> None:
    with database.read() as connection:
        keys = connection.execute(sa.select(chunks.c.blob, chunks.c.position).where(which)).all()
    for blob, position in keys:
        with database.write() as connection:
            connection.execute(
                chunks.delete().where(chunks.c.blob == blob, chunks.c.position == position)
            )
