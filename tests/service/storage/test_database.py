import io
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from distill.errors import DistillError, InvalidInput
from service.errors import Unavailable
from service.jobs.catalog import Catalog
from service.settings import Settings
from service.storage import blobs, jobs, migrations, tables
from service.storage.database import Database


@pytest.fixture
def database(database_url):
    with closing(Database(database_url)) as database:
        database.migrate()
        yield database


@pytest.mark.parametrize("step_by_step", [True, False])
def test_the_migrations_make_exactly_the_tables_of_a_new_database(database_url, step_by_step):
    with closing(Database(database_url)) as database, database.write() as connection:
        if step_by_step:
            migrations.upgrade(connection)
        else:
            migrations.create_or_upgrade(connection, "")
        context = MigrationContext.configure(
            connection, opts={"version_table": migrations.VERSION_TABLE}
        )
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == str(migrations.HEAD)


def test_several_may_start_on_an_empty_database_at_once(database_url):
    def start(_):
        with closing(Catalog(Settings(database=database_url))) as catalog:
            return catalog.repeated(None)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(start, range(3))) == [None] * 3


def test_a_newer_schema_is_refused(database):
    with database.write() as connection:
        connection.execute(sa.text("UPDATE gp_distill_version SET version_num = '999'"))
    with pytest.raises(InvalidInput, match="newer release; upgrade") as refusal:
        database.migrate()
    assert refusal.value.code == "newer_format"
    assert "w0rd" not in str(refusal.value)


def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path):
    (tmp_path / "notes").write_text("not a database " * 100)
    database = Database(f"sqlite:///{tmp_path}/notes")
    with closing(database), pytest.raises(Unavailable, match="not a database"):
        database.migrate()
    assert (tmp_path / "notes").read_text() == "not a database " * 100


def test_an_old_sqlite_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(DistillError, match=r"needs 3\.35 or later"):
        Database(f"sqlite:///{tmp_path}/folder/file")
    assert list(tmp_path.iterdir()) == []


def test_a_blob_is_stored_in_chunks_and_kept_only_while_a_row_names_it(database):
    def stored():
        with database.read() as connection:
            return connection.scalars(sa.select(sa.func.length(tables.chunks.c.data))).all()

    content = bytes(range(256)) * (blobs.CHUNK_BYTES // 256) + b"end"
    with blobs.staged(database, io.BytesIO(content)) as blob, database.write() as connection:
        job = jobs.create(connection, "m", "distill", {}, payload=blob)
    with blobs.staged(database, io.BytesIO(b"still being written")):
        blobs.collect_garbage(database)
        assert len(stored()) == 3
    assert sorted(stored()) == [3, blobs.CHUNK_BYTES]
    with database.write() as connection:
        assert b"".join(blobs.read(connection, blob)) == content
        jobs.cancel(connection, job)
        assert jobs.drop_uploads(connection, 0) == [blob]
        connection.execute(tables.blobs.update().values(created_at=0))
    blobs.collect_garbage(database)
    assert stored() == []
