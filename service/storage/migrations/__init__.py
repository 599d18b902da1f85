"""Schema migrations. Each file in `versions` takes the next number, and `HEAD` is the last."""

import sqlalchemy as sa

from distill.errors import InvalidInput
from service.storage import tables

HEAD = 3
VERSION_TABLE = "gp_distill_version"

# Alembic's version table is read directly, since importing Alembic takes 12 MB in every process.
_version = sa.Table(
    VERSION_TABLE, sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True)
)
# Schema 1 kept its number under Alembic's default name, where any application may keep a "1".
# A database of that schema is therefore recognised by its tables.
_SCHEMA_1_TABLES = {
    *("batches", "blobs", "chunks", "forgotten_jobs", "idempotency_keys"),
    *("jobs", "models", "students", "versions", "workers"),
}


def create_or_upgrade(connection: sa.Connection, address: str) -> int:
    """Create or upgrade the tables, and return the number of the schema that they had."""
    present = set(sa.inspect(connection).get_table_names())
    if VERSION_TABLE not in present:
        if present >= _SCHEMA_1_TABLES:
            _stamp(connection, 1)
        else:
            _create(connection, address)
    found = connection.scalar(sa.select(_version.c.version_num))
    if found not in [str(number) for number in range(1, HEAD + 1)]:
        raise InvalidInput(
            f"{address} has schema {found}, from a newer release; upgrade gp-distill",
            code="newer_format",
        )
    if found != str(HEAD):
        upgrade(connection)
    return int(found)


def upgrade(connection: sa.Connection, to: int = HEAD) -> None:
    """Run the migrations that the database has not had."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection, "version_table": VERSION_TABLE})
    config.set_main_option("script_location", "service.storage:migrations")
    command.upgrade(config, str(to))


def _create(connection: sa.Connection, address: str) -> None:
    inspector = sa.inspect(connection)
    existing = inspector.get_table_names(inspector.default_schema_name)
    if taken := sorted(tables.metadata.tables.keys() & existing):
        raise InvalidInput(
            f"{address} has another program's table {taken[0]!r}; give gp-distill a database or a "
            "schema of its own"
        )
    # SQLAlchemy's own check would take a table in another schema for ours, and not create it.
    tables.metadata.create_all(connection, checkfirst=False)
    _stamp(connection, HEAD)


def _stamp(connection: sa.Connection, number: int) -> None:
    """Create the version table, and record that the database has schema `number`."""
    _version.create(connection)
    connection.execute(_version.insert().values(version_num=str(number)))
