"""Engines for a SQLite file."""

import sqlite3
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa

from distill.errors import DistillError

LOCK_SECONDS = 30  # By default the supervisor kills a frozen holder of the lock sooner than this.

_MIN_VERSION = (3, 35)  # This is the first version with RETURNING.


def create_engine(path: str, *, begin: Literal["IMMEDIATE"] | None, **options: Any) -> sa.Engine:
    """Return an engine for the file at `path`, creating its folder if need be.

    `begin` is how the driver starts a transaction before a write. With None it starts none.
    """
    if sqlite3.sqlite_version_info < _MIN_VERSION:
        raise DistillError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and gp-distill needs 3.35 or later; "
            "use a newer Python or system, the container image, or PostgreSQL with --database"
        )
    Path(path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=path),
        connect_args={"timeout": LOCK_SECONDS, "isolation_level": begin},
        **options,
    )

    # The rollback journal stays: write-ahead logging can corrupt a file before SQLite 3.51.3.
    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        connection.execute("PRAGMA foreign_keys = ON")
        # With a weaker setting, a power cut just after a commit can undo it.
        connection.execute("PRAGMA synchronous = EXTRA")
        # Otherwise what a user has deleted stays readable in the file's free pages.
        connection.execute("PRAGMA secure_delete = ON")

    return engine
