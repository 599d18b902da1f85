"""Large values, which are uploads and students.

Each is stored in chunks that are committed one by one, so that no other writer waits long.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from typing import IO

import sqlalchemy as sa

from service.errors import Unavailable
from service.storage.database import Database
from service.storage.tables import Now, blobs, chunks, jobs, students

CHUNK_BYTES = 4 * 2**20  # Other writers wait while one is committed: tens of milliseconds.

# A blob that no row refers to is kept this long, since it may still be being written.
_GRACE_SECONDS = 3600

_unused = ~sa.exists().where(students.c.blob == blobs.c.id) & ~sa.exists().where(
    jobs.c.payload == blobs.c.id
)


@contextmanager
def staged(database: Database, file: IO[bytes]) -> Iterator[str]:
    """Store `file` and yield its id. It is kept only if the block commits a row that names it."""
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
    """Yield all of `file`, from its start, in chunks."""
    file.seek(0)
    while data := file.read(CHUNK_BYTES):
        yield data


def read(connection: sa.Connection, blob: str) -> Iterator[bytes]:
    return takewhile(bool, (read_chunk(connection, blob, position) for position in count()))


def stream(database: Database, blob: str) -> Iterator[bytes]:
    """Yield a blob's chunks for a slow reader, holding no connection between them."""
    for position in count():
        with database.read() as connection:
            data = read_chunk(connection, blob, position)
        if not data:
            return
        yield data


def size(connection: sa.Connection, blob: str) -> int:
    total = sa.func.sum(sa.func.length(chunks.c.data))
    return connection.scalar(sa.select(total).where(chunks.c.blob == blob)) or 0


def read_chunk(connection: sa.Connection, blob: str, position: int) -> bytes:
    """Return one chunk of a blob, or no bytes if `position` is past its end."""
    where = (chunks.c.blob == blob) & (chunks.c.position == position)
    return connection.scalar(sa.select(chunks.c.data).where(where)) or b""


def release(database: Database, *candidates: str | None) -> None:
    """Delete those of the blobs `candidates` that no row refers to.

    If the database is unavailable, they are left for `collect_garbage`.
    """
    with suppress(Unavailable):
        for blob in filter(None, candidates):
            with database.write() as connection:
                deleted = connection.execute(
                    blobs.delete().where(blobs.c.id == blob, _unused)
                ).rowcount
            if deleted:
                _delete_chunks(database, chunks.c.blob == blob)


def collect_garbage(database: Database) -> None:
    """Delete the blobs and chunks that interrupted writes and deletions have left behind."""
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
