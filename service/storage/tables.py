"""The tables as they are today. A change here needs a file in `migrations/versions`.

A version is a student and the observations that it has seen. Both are shared between versions,
so observing adds two small rows however long the loop has run:

    models <- versions -> students -> blobs <- chunks
                       -> batches -> the batch before it -> ...
           <- campaigns <- trials

Times are seconds since 1970 on the database's clock, the one clock that all machines share.
"""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

metadata = sa.MetaData()


class Now(FunctionElement[float]):
    """The SQL expression for the time on the database's clock."""

    type = sa.Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _postgresql_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


def _created_at() -> sa.Column[float]:
    return sa.Column("created_at", sa.Double, nullable=False, default=Now())


blobs = sa.Table("blobs", metadata, sa.Column("id", sa.Text, primary_key=True), _created_at())

# There is no foreign key, since a blob's row is deleted first, and each chunk then on its own.
chunks = sa.Table(
    "chunks",
    metadata,
    sa.Column("blob", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

# A row outlives its model, so that no version's number and no row's id is given twice.
models = sa.Table(
    "models",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("serving", sa.Integer),
    sa.Column("last_version", sa.Integer, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("deletions", sa.Integer, nullable=False),
    sa.Column("next_id", sa.BigInteger, nullable=False, server_default="0"),
)

students = sa.Table(
    "students",
    metadata,
    sa.Column("blob", sa.Text, sa.ForeignKey("blobs.id"), primary_key=True),
    sa.Column("model", sa.Text, nullable=False, index=True),
    sa.Column("description", sa.JSON, nullable=False),
)

batches = sa.Table(
    "batches",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("model", sa.Text, nullable=False, index=True),
    sa.Column("previous", sa.Text, sa.ForeignKey("batches.id"), index=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

versions = sa.Table(
    "versions",
    metadata,
    sa.Column("model", sa.Text, sa.ForeignKey("models.name"), primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("origin", sa.Text, nullable=False),
    sa.Column("parent", sa.Integer),
    sa.Column("student", sa.Text, sa.ForeignKey("students.blob"), nullable=False, index=True),
    sa.Column("batch", sa.Text, sa.ForeignKey("batches.id"), index=True),
    sa.Column("observations", sa.Integer, nullable=False),
    sa.Column("observations_since_fit", sa.Integer, nullable=False),
    sa.Column("stale", sa.Boolean, nullable=False),
    _created_at(),
    sa.Column("refit_due", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("surprising", sa.JSON, nullable=False, server_default="[]"),
)

# These two names have a prefix, since an older database may be shared with a program that has the
# plain ones, as Optuna has `trials`. A campaign outlives its model, so that no id is given twice.
campaigns = sa.Table(
    "gp_distill_campaigns",
    metadata,
    sa.Column("model", sa.Text, sa.ForeignKey("models.name"), primary_key=True),
    sa.Column("goal", sa.JSON(none_as_null=True)),
    sa.Column("next_trial", sa.BigInteger, nullable=False),
    sa.Column("reserved_for", sa.Double),
    sa.Column("reserved_until", sa.Double),
)

trials = sa.Table(
    "gp_distill_trials",
    metadata,
    sa.Column("model", sa.Text, sa.ForeignKey("gp_distill_campaigns.model"), primary_key=True),
    sa.Column("id", sa.BigInteger, primary_key=True),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("x", sa.JSON(none_as_null=True)),
    sa.Column("version", sa.Integer),
    sa.Index("ix_gp_distill_trials_state", "model", "state"),
)

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("name", sa.Text, nullable=False, index=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("request", sa.JSON, nullable=False),
    sa.Column("payload", sa.Text, sa.ForeignKey("blobs.id"), index=True),
    sa.Column("state", sa.Text, nullable=False, index=True),
    sa.Column("stage", sa.Text, nullable=False),
    sa.Column("progress", sa.Double, nullable=False),
    sa.Column("kl", sa.Double),
    sa.Column("worker", sa.Text),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("crashes", sa.Integer, nullable=False),
    sa.Column("version", sa.Integer),
    sa.Column("error", sa.Text),
    sa.Column("code", sa.Text),
    sa.Column("warnings", sa.JSON, nullable=False),
    _created_at(),
    sa.Column("started_at", sa.Double),
    sa.Column("finished_at", sa.Double),
)

# This counts, by state, the jobs that retention has deleted.
forgotten_jobs = sa.Table(
    "forgotten_jobs",
    metadata,
    sa.Column("state", sa.Text, primary_key=True),
    sa.Column("total", sa.BigInteger, nullable=False),
)

workers = sa.Table(
    "workers",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("alive_until", sa.Double, nullable=False),
)

idempotency_keys = sa.Table(
    "idempotency_keys",
    metadata,
    sa.Column("route", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("answer", sa.JSON, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False, default=Now(), index=True),
)
