"""Connections, transactions and locks that mean the same on SQLite and PostgreSQL."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_json

from distill.errors import InvalidInput
from service.errors import Unavailable
from service.storage import migrations, sqlite

log = logging.getLogger(__name__)

_SQLITE = "sqlite:///"
_BUSY = "the database is busy; try again"
_MIGRATION_SECONDS = 300  # The migration lock's holder may idle this long while indexes are built.
_RETRY_SECONDS = 0.05  # That lock is tried at this interval, and is usually held for a moment.
_FIRST_ERASING_SCHEMA = 3  # Earlier releases left deleted rows in a SQLite file's free pages.
# These are PostgreSQL's codes for a missing right, and for having no schema to create a table in.
_NOT_ALLOWED = ("42501", "3F000")
_ENGINE_OPTIONS: dict[str, Any] = {
    "pool_pre_ping": True,
    "hide_parameters": True,
    # A request can hold a caller's integer of more than 64 bits, which orjson would refuse.
    "json_serializer": lambda value: to_json(
        value, inf_nan_mode="null", fallback=lambda array: array.tolist()
    ).decode(),
}


class Database:
    def __init__(self, url: str) -> None:
        self._is_sqlite = url.startswith(_SQLITE)
        if self._is_sqlite:
            # The path is not parsed as a URL, since a folder's name may have any character.
            self._path = url.removeprefix(_SQLITE)
            self._name = url
            self.engine = sqlite.create_engine(self._path, begin=None, **_ENGINE_OPTIONS)
        else:
            # These are imported late, so that a service on SQLite spares the driver's memory.
            from service.storage import address, postgresql

            self._parameters = postgresql.resolve_parameters(url)
            self._name = address.describe(self._parameters)
            self.engine = self.new_engine()
        self._writer = threading.Lock()

    def __str__(self) -> str:
        """Return the database's address, without a password."""
        return self._name

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Yield a connection on which each statement sees all that was committed before it."""
        with translate_errors(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Yield a transaction, which is durable once the block ends.

        Keep it short, since on SQLite it blocks every other writer.
        """
        with self._sqlite_write_lock(), self.read() as connection, connection.begin():
            if self._is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def new_engine(self) -> sa.Engine:
        """Return an engine with a pool of its own, for a library that runs its own transactions."""
        if self._is_sqlite:
            return sqlite.create_engine(self._path, begin="IMMEDIATE", **_ENGINE_OPTIONS)
        from service.storage import postgresql

        return postgresql.create_engine(self._parameters, **_ENGINE_OPTIONS)

    def migrate(self) -> None:
        """Create the tables or bring them up to date. Any number of processes may try at once."""
        with self._explain_missing_rights(), self.write() as connection:
            lock(connection, "schema")
            found = migrations.create_or_upgrade(connection, str(self))
        if found < _FIRST_ERASING_SCHEMA:
            self.scrub()

    def scrub(self) -> None:
        """Rewrite a SQLite file, so that no byte of a deleted row is left in it.

        `secure_delete` is not enough: a row that moves to another page can leave a copy behind.
        """
        if not self._is_sqlite:
            return
        try:
            with self._sqlite_write_lock(), self.read() as connection:
                connection.exec_driver_sql("VACUUM")
                # This does nothing unless an administrator has turned write-ahead logging on.
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").close()
        except Unavailable as error:
            log.warning("%s may still hold deleted data; run VACUUM on it (%s)", self, error)

    def migrate_library(self, migrate: Callable[[str], None]) -> None:
        """Create or upgrade a library's tables by calling `migrate` with a URL to connect to.

        On PostgreSQL our own lock lets one process migrate at a time. The library's lock belongs to
        a session, so it keeps no one out behind a pooler, where clients share sessions.
        """
        if self._is_sqlite:
            with translate_errors():
                migrate(self.engine.url.render_as_string())
            return
        from service.storage import postgresql

        with self._explain_missing_rights(), self.read() as connection:
            # The lock is polled. A statement that waited for it would hold a snapshot, and so
            # block for ever an index that the lock's holder is building concurrently.
            try_lock = sa.select(sa.func.pg_try_advisory_xact_lock(_lock_key("library's schema")))
            while not connection.scalar(try_lock):
                connection.rollback()
                time.sleep(_RETRY_SECONDS)
            name = connection.execute(sa.select(sa.func.current_database())).scalar_one()
            postgresql.set_idle_timeout(connection, _MIGRATION_SECONDS)
            with postgresql.library_url(self._parameters, name) as url:
                migrate(url)

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _sqlite_write_lock(self) -> Iterator[None]:
        """Make this process's writers queue on a lock, where SQLite would sleep and retry."""
        with ExitStack() as held:
            if self._is_sqlite:
                if not self._writer.acquire(timeout=sqlite.LOCK_SECONDS):
                    raise Unavailable(_BUSY)
                held.callback(self._writer.release)
            yield

    @contextmanager
    def _explain_missing_rights(self) -> Iterator[None]:
        """Turn PostgreSQL's refusal to create a table into a message that says what to grant."""
        try:
            yield
        except Unavailable as error:
            cause = getattr(error.__cause__, "orig", None)
            if getattr(cause, "sqlstate", None) not in _NOT_ALLOWED:
                raise
            with self.read() as connection:
                user, schema, name = connection.exec_driver_sql(
                    "SELECT quote_ident(current_user), quote_ident(current_schema()), "
                    "quote_ident(current_database())"
                ).one()
            in_schema = (
                f"GRANT CREATE ON SCHEMA {schema} TO {user}"
                if schema
                else f"CREATE SCHEMA AUTHORIZATION {user}"
            )
            raise InvalidInput(
                f"cannot create or upgrade the tables of {self}: {_first_line(cause)}. Connect as "
                f"the tables' owner, who needs the CREATE right: {in_schema}; GRANT CREATE ON "
                f"DATABASE {name} TO {user}"
            ) from error


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raise `Unavailable` for an error that is the database's fault and not the statement's."""
    try:
        yield
    except sa.exc.TimeoutError as error:
        raise Unavailable(_BUSY) from error
    except (sa.exc.IntegrityError, sa.exc.DataError):
        raise
    except sa.exc.DBAPIError as error:
        raise Unavailable(f"the database cannot be used: {_first_line(error.orig)}") from error


def lock(connection: sa.Connection, name: str) -> None:
    """Hold the lock `name` until the transaction ends.

    To avoid deadlock, take locks in this order: an idempotency key, the queue, a model, retention,
    job rows.
    """
    if connection.dialect.name == "postgresql":  # A write on SQLite holds every lock already.
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_lock_key(name))))


def _lock_key(name: str) -> sa.ColumnElement[int]:
    return sa.func.hashtextextended(f"gp-distill {name}", 0)


def _first_line(error: BaseException | None) -> str:
    return str(error).partition("\n")[0]
