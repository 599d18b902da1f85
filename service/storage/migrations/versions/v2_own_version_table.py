"""Give observations ids, and leave `alembic_version` to other applications.

`create_or_upgrade` has made our own table already, since Alembic reads it before it runs this.
"""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    _count_observations()
    op.add_column(
        "versions", sa.Column("refit_due", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.add_column("versions", sa.Column("surprising", sa.JSON, nullable=False, server_default="[]"))
    _leave_the_shared_table()


def _count_observations() -> None:
    """Number the stored observations by position. Later ones go on from there."""
    op.add_column(
        "models", sa.Column("observed", sa.BigInteger, nullable=False, server_default="0")
    )
    op.execute(
        "UPDATE models SET observed = "
        "(SELECT coalesce(max(observations), 0) FROM versions WHERE model = models.name)"
    )


def _leave_the_shared_table() -> None:
    connection, shared = op.get_bind(), sa.table("alembic_version", sa.column("version_num"))
    if not sa.inspect(connection).has_table(shared.name):
        return
    was_ours = connection.execute(shared.delete().where(shared.c.version_num == "1")).rowcount
    if was_ours and connection.scalar(sa.select(shared.c.version_num)) is None:
        op.drop_table(shared.name)
