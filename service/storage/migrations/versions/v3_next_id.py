"""Add campaigns and a model's next row id, and fill in the JSON fields that were lacking.

Schema 2 counted a model's observations. An id is the size of a version's first table plus the
observation's number. Versions of one name can have tables of different sizes, so distinct numbers
did not make distinct ids.
"""

from contextlib import suppress

import sqlalchemy as sa
from alembic import op

from distill.errors import InvalidInput
from distill.hosting import first_observation_id

revision = "3"
down_revision = "2"

# A version has its parent's first table, so only those with no stored parent need to be read.
_FIRST_STUDENTS = sa.text(
    "SELECT DISTINCT model, student FROM versions AS own WHERE NOT EXISTS "
    "(SELECT 1 FROM versions WHERE model = own.model AND version = own.parent)"
)
_CHUNKS = sa.text("SELECT data FROM chunks WHERE blob = :student ORDER BY position")
_ADVANCE = sa.text("UPDATE models SET next_id = next_id + :rows WHERE name = :name")

_keys = sa.table(
    "idempotency_keys", sa.column("route"), sa.column("key"), sa.column("answer", sa.JSON)
)
_students = sa.table("students", sa.column("blob"), sa.column("description", sa.JSON))


def upgrade() -> None:
    connection = op.get_bind()
    _create_campaigns()
    _store_next_ids(connection)
    _complete_stored_answers(connection)
    _complete_descriptions(connection)


def _create_campaigns() -> None:
    op.create_table(
        "gp_distill_campaigns",
        sa.Column("model", sa.Text, sa.ForeignKey("models.name"), primary_key=True),
        sa.Column("goal", sa.JSON),
        sa.Column("next_trial", sa.BigInteger, nullable=False),
        sa.Column("reserved_for", sa.Double),
        sa.Column("reserved_until", sa.Double),
    )
    op.create_table(
        "gp_distill_trials",
        sa.Column("model", sa.Text, sa.ForeignKey("gp_distill_campaigns.model"), primary_key=True),
        sa.Column("id", sa.BigInteger, primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("x", sa.JSON),
        sa.Column("version", sa.Integer),
    )
    op.create_index("ix_gp_distill_trials_state", "gp_distill_trials", ["model", "state"])


def _store_next_ids(connection: sa.Connection) -> None:
    op.execute("ALTER TABLE models RENAME COLUMN observed TO next_id")
    largest_table: dict[str, int] = {}
    for name, student in connection.execute(_FIRST_STUDENTS).all():
        file = b"".join(connection.scalars(_CHUNKS, {"student": student}))
        with suppress(InvalidInput):  # One damaged version must not keep the service from starting.
            largest_table[name] = max(largest_table.get(name, 0), first_observation_id(file))
    for name, rows in largest_table.items():
        connection.execute(_ADVANCE, {"name": name, "rows": rows})


def _complete_stored_answers(connection: sa.Connection) -> None:
    """Give today's fields to the answers to `POST /observe` that idempotency keys have kept.

    Schema 1 kept only the version's row as it was then. Schema 2 added a receipt without `skipped`.
    """
    is_observation = _keys.c.route == "observe"
    stored = connection.execute(sa.select(_keys.c.key, _keys.c.answer).where(is_observation)).all()
    for key, answer in stored:
        receipt = {"ids": [], "surprise": [], "skipped": 0, "warnings": []}
        receipt |= answer.get("receipt", {})
        complete = {"refit_due": False, "surprising": [], **answer, "receipt": receipt}
        update = _keys.update().where(is_observation, _keys.c.key == key)
        connection.execute(update.values(answer=complete))


def _complete_descriptions(connection: sa.Connection) -> None:
    """Record that earlier students have no steps and no input constraints.

    Those from schema 1, which had no option `auto_refit`, have it turned off.
    """
    for blob, description in connection.execute(sa.select(_students)).all():
        description["options"].setdefault("auto_refit", False)
        complete = {"steps": {}, "input_constraints": [], **description}
        update = _students.update().where(_students.c.blob == blob)
        connection.execute(update.values(description=complete))
