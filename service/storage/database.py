"""Connections, transactions and locks that mean the same on SQLite and PostgreSQL."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import orjson
import sqlalchemy as sa

from distill.errors import InvalidInput
from service.errors import Unavailable
from service.storage import migrations

_CONNECT_SECONDS = 5
LOCK_SECONDS = 30
_BUSY = "the database is busy; try again"


class Database:
    def __init__(self, url: str) -> None:
        parsed = _parse(url)
        self._is_sqlite = parsed.get_backend_name() == "sqlite"
        self.engine = _sqlite(parsed) if self._is_sqlite else _postgresql(parsed)
        self.url = parsed.render_as_string(hide_password=False)
        self._writer = threading.Lock()

    def __str__(self) -> str:
        """The address, without a password in either of the places where one can stand."""
        return self.engine.url.set(query={}).render_as_string(hide_password=True)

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

    def migrate(self) -> None:
        """Create the tables or bring them up to date. Any number of processes may try at once."""
        with self.write() as connection:
            lock(connection, "schema")
            migrations.bring_up_to_date(connection, str(self))

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """SQLite's writers wait by sleeping and retrying. Those of one process queue instead."""
        with ExitStack() as held:
            if self._is_sqlite:
                if not self._writer.acquire(timeout=LOCK_SECONDS):
                    raise Unavailable(_BUSY)
                held.callback(self._writer.release)
            yield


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
        cause = str(error.orig).partition("\n")[0]
        raise Unavailable(f"the database cannot be used: {cause}") from error


def lock(connection: sa.Connection, name: str) -> None:
    """Hold the lock `name` until the transaction ends.

    Against deadlock, take them in this order: an idempotency key, the queue, a model, job rows.
    """
    if connection.dialect.name == "postgresql":  # A write on SQLite holds every lock already.
        key = sa.func.hashtextextended(f"gp-distill {name}", 0)
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(key)))


def _parse(url: str) -> sa.URL:
    if url.startswith("sqlite:///"):
        # Taken as it stands, since a folder's name may have any character.
        return sa.URL.create("sqlite", database=url.removeprefix("sqlite:///"))
    try:
        parsed = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        parsed = None
    # An unescaped @ would put the rest of the password in the host, and so in error messages.
    if not parsed or not parsed.drivername.startswith("postgres") or url.count("@") > 1:
        raise InvalidInput(
            "database: expected postgresql://USER:PASSWORD@HOST/NAME, with special characters "
            "in the password percent-encoded"
        )
    return parsed.set(drivername="postgresql+psycopg")


def _sqlite(url: sa.URL) -> sa.Engine:
    Path(url.database or "").parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The driver starts no transactions: `Database.write` does.
    engine = _engine(url, timeout=LOCK_SECONDS, isolation_level=None)

    # The rollback journal stays: write-ahead logging can corrupt a file before SQLite 3.51.3.
    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA foreign_keys = ON")
        # With less, a power cut just after a commit can undo it.
        connection.execute("PRAGMA synchronous = EXTRA")
        # Some builds overwrite what is deleted, and stall every writer while an upload goes.
        connection.execute("PRAGMA secure_delete = OFF")

    return engine


def _postgresql(url: sa.URL) -> sa.Engine:
    # Without these, a connection to a machine that has vanished waits for a quarter of an hour.
    patience = {"keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}
    engine = _engine(url, connect_timeout=_CONNECT_SECONDS, **patience)

    # A process that freezes inside a transaction must not hold its locks for ever.
    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute(f"SET idle_in_transaction_session_timeout = '{LOCK_SECONDS}s'")
        connection.commit()

    return engine


def _engine(url: sa.URL, **connect_args: Any) -> sa.Engine:
    return sa.create_engine(
        url,
        connect_args=connect_args,
        pool_pre_ping=True,
        hide_parameters=True,
        json_serializer=lambda value: orjson.dumps(value).decode(),
    )
