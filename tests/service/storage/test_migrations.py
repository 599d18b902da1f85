"""Upgrades from earlier schemas, also beside other applications that use Alembic."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
import sqlalchemy as sa

from distill.errors import InvalidInput
from service.storage import migrations, models, tables, versions
from service.storage.database import Database
from service.storage.idempotency import Key
from tests.service import samples
from tests.service.harness import read


@pytest.fixture
def database(database_url):
    with closing(Database(database_url)) as database:
        yield database


def share(database, numbers):
    with database.write() as connection:
        connection.exec_driver_sql("CREATE TABLE alembic_version (version_num TEXT PRIMARY KEY)")
        for number in numbers:
            connection.exec_driver_sql(f"INSERT INTO alembic_version VALUES ('{number}')")


def numbers_in(database, table):
    with database.read() as connection:
        if not sa.inspect(connection).has_table(table):
            return None
        return sorted(connection.scalars(sa.text(f"SELECT version_num FROM {table}")))


@pytest.mark.parametrize(
    ("before", "after"), [(["1"], None), (["1", "ae10"], ["ae10"]), (["ae10"], ["ae10"])]
)
def test_schema_1_takes_its_row_out_and_keeps_its_data(database, database_url, before, after):
    with database.write() as connection:
        migrations.upgrade(connection, to=1)
        connection.exec_driver_sql(f"DROP TABLE {migrations.VERSION_TABLE}")
        connection.execute(tables.blobs.insert().values(id="kept"))
        connection.exec_driver_sql("CREATE TABLE trials (trial_id INTEGER)")  # As Optuna has.
    share(database, before)

    def start(_):
        with closing(Database(database_url)) as own:
            own.migrate()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(start, range(3)))
    assert numbers_in(database, "alembic_version") == after
    assert numbers_in(database, migrations.VERSION_TABLE) == [str(migrations.HEAD)]
    with database.read() as connection:
        assert connection.scalars(sa.select(tables.blobs.c.id)).all() == ["kept"]


@pytest.mark.parametrize("release", [1, 2])
def test_stored_answers_and_descriptions_gain_the_fields_of_today(catalog, release):
    key = Key("observe", "k", "its hash")
    _, row = catalog.upload("m", samples.one_point(), activate=True)
    loaded = read(catalog, versions.load, row)
    first = catalog.observe(loaded, 1, 0, None, None, key)
    with catalog.database.write() as connection:
        answer = connection.scalar(sa.select(tables.idempotency_keys.c.answer))
        description = connection.scalar(sa.select(tables.students.c.description))
        del answer["receipt"]["skipped"], description["steps"], description["input_constraints"]
        if release == 1:
            del answer["receipt"], answer["refit_due"], answer["surprising"]
            del description["options"]["auto_refit"]
        connection.execute(tables.idempotency_keys.update().values(answer=answer))
        connection.execute(tables.students.update().values(description=description))
        tables.metadata.drop_all(connection, [tables.trials, tables.campaigns])
        connection.exec_driver_sql("ALTER TABLE models RENAME COLUMN next_id TO observed")
        connection.exec_driver_sql(f"UPDATE {migrations.VERSION_TABLE} SET version_num = '2'")
    catalog.database.migrate()
    repeated = catalog.observe(loaded, 1, 0, None, None, key)
    empty = {"ids": [], "surprise": [], "skipped": 0, "warnings": []}
    assert (repeated.row, repeated.receipt) == (first.row, empty if release == 1 else first.receipt)
    assert read(catalog, models.find, "m").serving == first.row.version
    described = read(catalog, versions.describe, row)
    assert described["options"] == {"auto_refit": False, **description["options"]}
    assert (described["steps"], described["input_constraints"]) == ({}, [])


@pytest.mark.parametrize("theirs", [[], ["1"]])
def test_another_applications_number_is_left_alone(database, theirs):
    share(database, theirs)
    for _ in range(2):
        database.migrate()
    assert numbers_in(database, "alembic_version") == theirs
    with database.read() as connection:
        assert set(sa.inspect(connection).get_table_names()) > tables.metadata.tables.keys()


def test_another_applications_table_of_one_of_our_names_is_named(database):
    share(database, ["1"])
    with database.write() as connection:
        connection.exec_driver_sql("CREATE TABLE jobs (title TEXT)")
    with pytest.raises(InvalidInput, match="another program's table 'jobs'"):
        database.migrate()
    assert numbers_in(database, "alembic_version") == ["1"]


def test_a_schema_of_its_own_keeps_it_apart(postgres_url):
    with psycopg.connect(postgres_url) as connection:
        connection.execute("CREATE SCHEMA ours; CREATE TABLE public.jobs (title TEXT)")
    with closing(Database(f"{postgres_url}?options=-c%20search_path%3Dours,public")) as database:
        database.migrate()
        with database.read() as connection:
            assert connection.execute(sa.select(tables.jobs)).all() == []
