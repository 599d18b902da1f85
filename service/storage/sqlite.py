"""Engines for a SQLite file."""

import sqlite3
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa

from distill.errors import DistillError

LOCK_SECONDS = 30  # Longer than the supervisor takes, by default, to kill a frozen holder.

_OLDEST = (3, 35)  # The first with RETURNING.


def engine(path: str, *, begin: Literal["IMMEDIATE"] | None, **options: Any) -> sa.Engine:
    """`begin` is how the driver starts a transaction before a write. With None it starts none."""
    if sqlite3.sqlite_version_info < _OLDEST:
        raise DistillError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and gp-distill needs 3.35 or later; "
            "use a newer Python or system, the container image, or PostgreSQL with --database"
        )
    Path(path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    made = sa.create_engine(
        sa.URL.create("sqlite", database=path),
        connect_args={"timeout": LOCK_SECONDS, "isolation_level": begin},
        **options,
    )

    # The rollback journal stays: write-ahead logging can corrupt a file before SQLite 3.51.3.
    @sa.event.listens_for(made, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        connection.execute("PRAGMA foreign_keys = ON")
        # With less, a power cut just after a commit can undo it.
        connection.execute("PRAGMA synchronous = EXTRA")
        # Otherwise what a user has deleted stays readable in the file's free pages.
        connection.execute("PRAGMA secure_delete = ON")

    return made
