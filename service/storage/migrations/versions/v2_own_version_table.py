"""Leave `alembic_version` to other applications.

`bring_up_to_date` has made our own table already, since Alembic reads it before it runs this.
"""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    connection, shared = op.get_bind(), sa.table("alembic_version", sa.column("version_num"))
    if not sa.inspect(connection).has_table(shared.name):
        return
    was_ours = connection.execute(shared.delete().where(shared.c.version_num == "1")).rowcount
    if was_ours and connection.scalar(sa.select(shared.c.version_num)) is None:
        op.drop_table(shared.name)
