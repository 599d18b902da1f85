"""Engines for PostgreSQL that survive a failover and work through a pooler.

A pooler in transaction mode gives each transaction any of its connections to the server. So nothing
here outlasts a transaction: no prepared statement, no setting and no lock.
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

IDLE_SECONDS = 30  # A transaction that is idle this long belongs to a process that has frozen.
# A statement gets longer than that, since it may be waiting for the locks of such a process.
ANSWER_SECONDS = IDLE_SECONDS + 10
# This limits making a new connection, and the ping that tests a pooled one before each use.
CONNECT_SECONDS = 5
# Without these, a connection to a machine that has vanished lasts a quarter of an hour.
_KEEPALIVES = {"keepalives_idle": "10", "keepalives_interval": "5", "tcp_user_timeout": "30000"}

_IDLE_SETTING = "idle_in_transaction_session_timeout"
_ISOLATION = "READ COMMITTED"
_PLUGIN = "gp_distill"

_library_parameters: ContextVar[dict[str, str]] = ContextVar("library_parameters")


def resolve_parameters(url: str) -> dict[str, str]:
    """Return the connection parameters: the URL's, else the environment's, else our defaults."""
    given = address.parse(url)
    defaults = {
        "connect_timeout": str(CONNECT_SECONDS),
        **_KEEPALIVES,
    }
    inherited = {
        option.keyword.decode(): option.val.decode()
        for option in pq.Conninfo.get_defaults()
        if option.val and option.val != option.compiled
    }
    if "," in (inherited | given).get("host", ""):
        defaults["target_session_attrs"] = "read-write"  # The first host may be a standby.
    return {name: inherited.get(name, value) for name, value in defaults.items()} | given


def create_engine(parameters: dict[str, str], **options: Any) -> sa.Engine:
    """Return an engine whose own URL is empty, so that no library can log a password from it."""
    engine = sa.create_engine("postgresql+psycopg://", isolation_level=_ISOLATION, **options)
    _configure(engine, parameters)
    return engine


def set_idle_timeout(connection: sa.Connection, seconds: int) -> None:
    """Have the server end this transaction, and free its locks, if it idles for `seconds`."""
    connection.exec_driver_sql(f"SET LOCAL {_IDLE_SETTING} = '{seconds}s'")


@contextmanager
def library_url(parameters: dict[str, str], database: str) -> Iterator[str]:
    """Yield a URL for a library that takes no engine, but creates its own from a URL.

    The URL holds no password. It names `Plugin`, which makes the engines that are created in this
    thread connect as ours do: with our timeouts, and with no prepared statements.
    """
    # `options` never reaches the server. DBOS sets this timeout for the whole session unless it
    # finds it in the URL, and behind a pooler other clients would inherit that.
    query = {"plugin": _PLUGIN, "options": f"-c {_IDLE_SETTING}={IDLE_SECONDS}s"}
    token = _library_parameters.set(parameters)
    try:
        yield str(sa.URL.create("postgresql+psycopg", database=database, query=query))
    finally:
        _library_parameters.reset(token)


class Plugin(sa.engine.CreateEnginePlugin):
    """The SQLAlchemy plugin that configures an engine created from `library_url`."""

    def __init__(self, url: sa.URL, kwargs: dict[str, Any]) -> None:
        kwargs["isolation_level"] = _ISOLATION

    def update_url(self, url: sa.URL) -> sa.URL:
        # SQLAlchemy has removed the name, but the library creates further engines from this URL.
        return url.update_query_dict({"plugin": _PLUGIN})

    def engine_created(self, engine: sa.Engine) -> None:
        _configure(engine, _library_parameters.get())


plugins.register(_PLUGIN, __name__, Plugin.__name__)


def _configure(engine: sa.Engine, parameters: dict[str, Any]) -> None:
    sets_idle_timeout = _IDLE_SETTING not in parameters.get("options", os.getenv("PGOPTIONS", ""))

    @sa.event.listens_for(engine, "do_connect", named=True)
    def connect(cparams: dict[str, Any], **_: Any) -> watchdog.WatchedConnection:
        connection = watchdog.WatchedConnection.connect(
            context=cparams.get("context"), prepare_threshold=None, **parameters
        )
        connection.timeout_seconds = ANSWER_SECONDS
        if connection.info.parameter_status("client_encoding") == "SQL_ASCII":
            connection.close()
            raise InvalidInput(
                f"{address.describe(parameters)} has the encoding SQL_ASCII, in which text cannot "
                "be read back; use one made by CREATE DATABASE ... ENCODING UTF8 TEMPLATE template0"
            )
        return connection

    # The pool's ping comes between these two events.
    @sa.event.listens_for(engine, "checkin")
    def use_ping_timeout(connection: watchdog.WatchedConnection | None, *_: Any) -> None:
        if connection is not None:
            connection.timeout_seconds = CONNECT_SECONDS

    @sa.event.listens_for(engine, "checkout")
    def use_statement_timeout(connection: watchdog.WatchedConnection, *_: Any) -> None:
        connection.timeout_seconds = ANSWER_SECONDS

    # A process that freezes inside a transaction must not hold its locks for ever.
    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        if sets_idle_timeout and not connection.connection.autocommit:
            set_idle_timeout(connection, IDLE_SECONDS)

    # A server that has stopped being the primary may keep its connections open.
    @sa.event.listens_for(engine, "handle_error")
    def drop_read_only_connection(context: sa.engine.ExceptionContext) -> None:
        if isinstance(context.original_exception, psycopg.errors.ReadOnlySqlTransaction):
            context.is_disconnect = True
