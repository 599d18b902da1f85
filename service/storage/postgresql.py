"""Engines for PostgreSQL that survive a failover and work through a pooler.

A pooler in transaction mode gives each transaction any of its connections to the server. So
nothing here outlasts a transaction: no prepared statement, no setting and no lock.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg import pq
from sqlalchemy.dialects import plugins

from distill.errors import InvalidInput
from service.storage import address, watchdog

IDLE_SECONDS = 30  # No sound transaction pauses this long, so its process has frozen.
# Longer, since a statement may wait for the locks of a process that froze inside a transaction.
ANSWER_SECONDS = IDLE_SECONDS + 10
# For a new connection, and for the ping that tests an old one before each use.
CONNECT_SECONDS = 5
# Without these, a connection to a machine that has vanished lasts a quarter of an hour.
_KEEPALIVES = {"keepalives_idle": "10", "keepalives_interval": "5", "tcp_user_timeout": "30000"}

_IDLE_SETTING = "idle_in_transaction_session_timeout"
_ISOLATION = "READ COMMITTED"
_PLUGIN = "gp_distill"

_lent: ContextVar[dict[str, str]] = ContextVar("lent")


def parameters(url: str) -> dict[str, str]:
    """Those of the URL, else of libpq's environment variables, else ours."""
    given = address.parse(url)
    ours = {
        "connect_timeout": str(CONNECT_SECONDS),
        **_KEEPALIVES,
    }
    inherited = {
        option.keyword.decode(): option.val.decode()
        for option in pq.Conninfo.get_defaults()
        if option.val and option.val != option.compiled
    }
    if "," in (inherited | given).get("host", ""):
        ours["target_session_attrs"] = "read-write"  # Or the first may be a standby.
    return {name: inherited.get(name, value) for name, value in ours.items()} | given


def engine(parameters: dict[str, str], **options: Any) -> sa.Engine:
    """Its own URL is empty, so that no library can log a password from it."""
    made = sa.create_engine("postgresql+psycopg://", isolation_level=_ISOLATION, **options)
    _configure(made, parameters)
    return made


def allow_idling(connection: sa.Connection, seconds: int) -> None:
    """The server ends this transaction, and frees its locks, after that long without a word."""
    connection.exec_driver_sql(f"SET LOCAL {_IDLE_SETTING} = '{seconds}s'")


@contextmanager
def lent(parameters: dict[str, str], database: str) -> Iterator[str]:
    """A URL for a library that takes no engine: those it makes in this thread connect as ours do.

    Its locks of a session are given up at once, so the caller must hold one in their place.
    """
    # Never sent. A library that finds this setting in the URL does not make it for the session.
    query = {"plugin": _PLUGIN, "options": f"-c {_IDLE_SETTING}={IDLE_SECONDS}s"}
    token = _lent.set(parameters)
    try:
        yield str(sa.URL.create("postgresql+psycopg", database=database, query=query))
    finally:
        _lent.reset(token)


class Plugin(sa.engine.CreateEnginePlugin):
    def __init__(self, url: sa.URL, kwargs: dict[str, Any]) -> None:
        kwargs["isolation_level"] = _ISOLATION

    def update_url(self, url: sa.URL) -> sa.URL:
        return url.update_query_dict({"plugin": _PLUGIN})  # For engines made from this one's URL.

    def engine_created(self, engine: sa.Engine) -> None:
        _configure(engine, _lent.get())

        # Through a pooler such a lock keeps no one out, and may never be released.
        @sa.event.listens_for(engine, "before_cursor_execute", retval=True, named=True)
        def shorten_locks(statement: str, parameters: Any, **_: Any) -> tuple[str, Any]:
            statement = statement.replace("pg_try_advisory_lock(", "pg_try_advisory_xact_lock(")
            return statement.replace(
                "pg_advisory_unlock(", "pg_try_advisory_xact_lock("
            ), parameters


plugins.register(_PLUGIN, __name__, Plugin.__name__)


def _configure(engine: sa.Engine, parameters: dict[str, Any]) -> None:
    limits_idling = _IDLE_SETTING not in parameters.get("options", os.getenv("PGOPTIONS", ""))

    @sa.event.listens_for(engine, "do_connect", named=True)
    def connect(cparams: dict[str, Any], **_: Any) -> watchdog.WatchedConnection:
        connection = watchdog.WatchedConnection.connect(
            context=cparams.get("context"), prepare_threshold=None, **parameters
        )
        connection.patience = ANSWER_SECONDS
        if connection.info.parameter_status("client_encoding") == "SQL_ASCII":
            connection.close()
            raise InvalidInput(
                f"{address.describe(parameters)} has the encoding SQL_ASCII, in which text cannot "
                "be read back; use one made by CREATE DATABASE ... ENCODING UTF8 TEMPLATE template0"
            )
        return connection

    # The pool's ping comes between these two events.
    @sa.event.listens_for(engine, "checkin")
    def rest(connection: watchdog.WatchedConnection | None, *_: Any) -> None:
        if connection is not None:
            connection.patience = CONNECT_SECONDS

    @sa.event.listens_for(engine, "checkout")
    def work(connection: watchdog.WatchedConnection, *_: Any) -> None:
        connection.patience = ANSWER_SECONDS

    # A process that freezes inside a transaction must not hold its locks for ever.
    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        if limits_idling and not connection.connection.autocommit:
            allow_idling(connection, IDLE_SECONDS)

    # A server that has stopped being the primary may keep its connections open.
    @sa.event.listens_for(engine, "handle_error")
    def leave_a_standby(context: sa.engine.ExceptionContext) -> None:
        if isinstance(context.original_exception, psycopg.errors.ReadOnlySqlTransaction):
            context.is_disconnect = True
