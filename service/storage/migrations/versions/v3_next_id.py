"""Count a model's ids where schema 2 counted its observations.

An id is the size of a version's first table plus the observation's number. Versions of one name
can have tables of different sizes, so distinct numbers did not make distinct ids.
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


def upgrade() -> None:
    op.execute("ALTER TABLE models RENAME COLUMN observed TO next_id")
    connection, largest_table = op.get_bind(), dict[str, int]()
    for name, student in connection.execute(_FIRST_STUDENTS).all():
        file = b"".join(connection.scalars(_CHUNKS, {"student": student}))
        with suppress(InvalidInput):  # One damaged version must not keep the service from starting.
            largest_table[name] = max(largest_table.get(name, 0), first_observation_id(file))
    for name, rows in largest_table.items():
        connection.execute(_ADVANCE, {"name": name, "rows": rows})
