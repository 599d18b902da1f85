"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def _required(name: str, *details: Any, index: bool = False) -> sa.Column[Any]:
    return sa.Column(name, *details, nullable=False, index=index)


def upgrade() -> None:
    op.create_table(
        "blobs",
        _required("id", sa.Text),
        _required("created_at", sa.Double),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "chunks",
        _required("blob", sa.Text),
        _required("position", sa.Integer),
        _required("data", sa.LargeBinary),
        sa.PrimaryKeyConstraint("blob", "position"),
    )
    op.create_table(
        "models",
        _required("name", sa.Text),
        sa.Column("serving", sa.Integer),
        _required("last_version", sa.Integer),
        _required("revision", sa.BigInteger),
        _required("deletions", sa.Integer),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "students",
        _required("blob", sa.Text, sa.ForeignKey("blobs.id")),
        _required("model", sa.Text, index=True),
        _required("description", sa.JSON),
        sa.PrimaryKeyConstraint("blob"),
    )
    op.create_table(
        "batches",
        _required("id", sa.Text),
        _required("model", sa.Text, index=True),
        sa.Column("previous", sa.Text, sa.ForeignKey("batches.id"), index=True),
        _required("data", sa.LargeBinary),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "versions",
        _required("model", sa.Text, sa.ForeignKey("models.name")),
        _required("version", sa.Integer),
        _required("origin", sa.Text),
        sa.Column("parent", sa.Integer),
        _required("student", sa.Text, sa.ForeignKey("students.blob"), index=True),
        sa.Column("batch", sa.Text, sa.ForeignKey("batches.id"), index=True),
        _required("observations", sa.Integer),
        _required("observations_since_fit", sa.Integer),
        _required("stale", sa.Boolean),
        _required("created_at", sa.Double),
        sa.PrimaryKeyConstraint("model", "version"),
    )
    op.create_table(
        "jobs",
        _required("number", sa.Integer),
        _required("id", sa.Text),
        _required("name", sa.Text, index=True),
        _required("kind", sa.Text),
        _required("request", sa.JSON),
        sa.Column("payload", sa.Text, sa.ForeignKey("blobs.id"), index=True),
        _required("state", sa.Text, index=True),
        _required("stage", sa.Text),
        _required("progress", sa.Double),
        sa.Column("kl", sa.Double),
        sa.Column("worker", sa.Text),
        _required("attempt", sa.Integer),
        _required("crashes", sa.Integer),
        sa.Column("version", sa.Integer),
        sa.Column("error", sa.Text),
        sa.Column("code", sa.Text),
        _required("warnings", sa.JSON),
        _required("created_at", sa.Double),
        sa.Column("started_at", sa.Double),
        sa.Column("finished_at", sa.Double),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id"),
    )
    op.create_table(
        "forgotten_jobs",
        _required("state", sa.Text),
        _required("total", sa.BigInteger),
        sa.PrimaryKeyConstraint("state"),
    )
    op.create_table(
        "workers",
        _required("id", sa.Text),
        _required("alive_until", sa.Double),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "idempotency_keys",
        _required("route", sa.Text),
        _required("key", sa.Text),
        _required("fingerprint", sa.Text),
        _required("answer", sa.JSON),
        _required("created_at", sa.Double, index=True),
        sa.PrimaryKeyConstraint("route", "key"),
    )
