"""Connections, transactions and locks that mean the same on SQLite and PostgreSQL."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import orjson
import sqlalchemy as sa

from distill.errors import InvalidInput
from service.errors import Unavailable
from service.storage import migrations, sqlite

log = logging.getLogger(__name__)

_SQLITE = "sqlite:///"
_BUSY = "the database is busy; try again"
_MIGRATION_SECONDS = 300  # The lock's holder is idle while the library builds its indexes.
_FIRST_ERASING_SCHEMA = 3  # Earlier releases left deleted rows in a SQLite file's free pages.
_RETRY_SECONDS = 0.05  # Between tries for that lock, which is usually held for a moment.
# PostgreSQL's codes for a right that is missing, and for having no schema to create a table in.
_NOT_ALLOWED = ("42501", "3F000")
_ENGINE_OPTIONS: dict[str, Any] = {
    "pool_pre_ping": True,
    "hide_parameters": True,
    "json_serializer": lambda value: orjson.dumps(value).decode(),
}


class Database:
    def __init__(self, url: str) -> None:
        self._is_sqlite = url.startswith(_SQLITE)
        if self._is_sqlite:
            # Taken as it stands, since a folder's name may have any character.
            self._path, self._name = url.removeprefix(_SQLITE), url
            self.engine = sqlite.engine(self._path, begin=None, **_ENGINE_OPTIONS)
        else:
            from service.storage import address, postgresql  # The driver takes memory.

            self._parameters = postgresql.parameters(url)
            self._name = address.describe(self._parameters)
            self.engine = self.new_engine()
        self._writer = threading.Lock()

    def __str__(self) -> str:
        """The address, without a password."""
        return self._name

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A connection on which each statement sees all that was committed before it."""
        with refusing_when_unusable(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction, durable once the block ends. Keep it short: on SQLite it is alone."""
        with self._turn(), self.read() as connection, connection.begin():
            if self._is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def new_engine(self) -> sa.Engine:
        """One with a pool of its own, for a library that runs its own transactions."""
        if self._is_sqlite:
            return sqlite.engine(self._path, begin="IMMEDIATE", **_ENGINE_OPTIONS)
        from service.storage import postgresql

        return postgresql.engine(self._parameters, **_ENGINE_OPTIONS)

    def migrate(self) -> None:
        """Create the tables or bring them up to date. Any number of processes may try at once."""
        with self._naming_missing_rights(), self.write() as connection:
            lock(connection, "schema")
            found = migrations.bring_up_to_date(connection, str(self))
        if found < _FIRST_ERASING_SCHEMA:
            self.scrub()

    def scrub(self) -> None:
        """Rewrite a SQLite file, so that no byte of a deleted row is left in it.

        `secure_delete` is not enough: a row that moves to another page can leave a copy behind.
        """
        if not self._is_sqlite:
            return
        try:
            with self._turn(), self.read() as connection:
                connection.exec_driver_sql("VACUUM")
                # This does nothing unless an administrator has turned write-ahead logging on.
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").close()
        except Unavailable as error:
            log.warning("%s may still hold deleted data; run VACUUM on it (%s)", self, error)

    def migrate_library(self, migrate: Callable[[str], None]) -> None:
        """The same for a library's tables. `migrate` is given a URL, and connects by itself."""
        if self._is_sqlite:
            with refusing_when_unusable():
                migrate(self.engine.url.render_as_string())
            return
        from service.storage import postgresql

        with self._naming_missing_rights(), self.read() as connection:
            # By asking again and again: a statement that waited would hold a snapshot, and so
            # hold up for ever an index that the lock's holder is building concurrently.
            ask = sa.select(sa.func.pg_try_advisory_xact_lock(_key("library's schema")))
            while not connection.scalar(ask):
                connection.rollback()
                time.sleep(_RETRY_SECONDS)
            name = connection.execute(sa.select(sa.func.current_database())).scalar_one()
            postgresql.allow_idling(connection, _MIGRATION_SECONDS)
            with postgresql.lent(self._parameters, name) as url:
                migrate(url)

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """SQLite's writers wait by sleeping and retrying. Those of one process queue instead."""
        with ExitStack() as held:
            if self._is_sqlite:
                if not self._writer.acquire(timeout=sqlite.LOCK_SECONDS):
                    raise Unavailable(_BUSY)
                held.callback(self._writer.release)
            yield

    @contextmanager
    def _naming_missing_rights(self) -> Iterator[None]:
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
def refusing_when_unusable() -> Iterator[None]:
    """Turn the database's own troubles into `Unavailable`."""
    try:
        yield
    except sa.exc.TimeoutError as error:
        raise Unavailable(_BUSY) from error
    except (sa.exc.IntegrityError, sa.exc.DataError):
        raise  # The fault is in the statement.
    except sa.exc.DBAPIError as error:
        raise Unavailable(f"the database cannot be used: {_first_line(error.orig)}") from error


def lock(connection: sa.Connection, name: str) -> None:
    """Hold the lock `name` until the transaction ends.

    Against deadlock, take them in this order: an idempotency key, the queue, a model,
    retention, job rows.
    """
    if connection.dialect.name == "postgresql":  # A write on SQLite holds every lock already.
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_key(name))))


def _key(name: str) -> sa.ColumnElement[int]:
    return sa.func.hashtextextended(f"gp-distill {name}", 0)


def _first_line(error: BaseException | None) -> str:
    return str(error).partition("\n")[0]
