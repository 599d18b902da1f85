"""Schema migrations. Each file in `versions` takes the next number, and `HEAD` follows it."""

import sqlalchemy as sa

from distill.errors import InvalidInput
from service.storage import tables

HEAD = 1

# Alembic's own table, which is read here since importing Alembic takes 12 MB in every process.
_version = sa.Table(
    "alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True)
)


def bring_up_to_date(connection: sa.Connection, address: str) -> None:
    if not sa.inspect(connection).has_table(_version.name):
        # Without checking first, so that another program's table of the same name is an error.
        for metadata in (tables.metadata, _version.metadata):
            metadata.create_all(connection, checkfirst=False)
        connection.execute(_version.insert().values(version_num=str(HEAD)))
    found = connection.scalar(sa.select(_version.c.version_num))
    if found not in [str(number) for number in range(1, HEAD + 1)]:
        raise InvalidInput(
            f"{address} has schema {found}, from a newer release; upgrade gp-distill",
            code="newer_format",
        )
    if found != str(HEAD):
        upgrade(connection)


def upgrade(connection: sa.Connection) -> None:
    """Run the migrations that the database has not had."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "service.storage:migrations")
    command.upgrade(config, "head")
