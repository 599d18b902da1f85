"""A name that is used again loses no observation, and gives no id twice."""

import gzip
from contextlib import closing
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import distill
from distill.hosting import HostedModel
from service.errors import Conflict
from service.jobs.catalog import Catalog
from service.settings import Settings
from service.storage import migrations, tables
from tests.service import samples
from tests.service.harness import new_name, submit
from tests.service.jobs.test_catalog import claim, count, load


@cache
def of_rows(rows):
    spec = {**samples.ONE_POINT, "x": [[i] for i in range(rows)], "y": [0.0] * rows}
    return HostedModel.of(samples.quietly(distill.train, spec, bounds=[[-10, 10]]))


def observe(catalog, x, name="m"):
    return catalog.observe(load(catalog, name), x, 0, None, None, None).receipt["ids"]


def test_observations_that_come_while_a_job_runs_keep_serving(catalog):
    catalog.upload("m", samples.one_point(), activate=True)
    job = claim(catalog, submit(catalog))
    observe(catalog, 1)
    for replacing in (lambda: catalog.publish(job, of_rows(4)), lambda: submit(catalog)):
        with pytest.raises(Conflict) as refusal:
            replacing()
        assert refusal.value.code == "model_has_observations"
    assert (load(catalog).row.version, count(catalog, tables.students)) == (2, 1)
    assert catalog.publish(claim(catalog, submit(catalog, activate=False)), of_rows(4)).version == 3


def test_an_upload_must_account_for_each_observation(catalog):
    catalog.upload("m", samples.one_point(), activate=True)
    observe(catalog, 1)
    downloaded = load(catalog).model
    for lacking in (samples.one_point(), samples.one_point().observe(1, 0.5), samples.network()):
        with pytest.raises(Conflict, match="observations"):
            catalog.upload("m", lacking, activate=True)
    catalog.upload("m", downloaded.observe(2, 0), activate=True)
    with pytest.raises(Conflict, match="observations"):
        catalog.upload("m", downloaded, activate=True)
    assert catalog.upload("m", downloaded, activate=True, replace=True)[0].serving == 4


@settings(max_examples=3, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from("ooouusd"), st.integers(0, 9)), min_size=8, max_size=14))
@example([("o", 0), ("u", 0), *[("o", 0)] * 4, ("s", 0), ("o", 0), ("d", 0), ("o", 0)])
def test_no_observation_gets_an_id_that_a_row_has_had(catalog, history):
    name = new_name()
    catalog.upload(name, of_rows(4), activate=True)
    used, kept = set(range(4)), [1]
    for step, (action, pick) in enumerate(history):
        if action == "o":
            assert used.isdisjoint(observe(catalog, step / 2, name))
        elif action == "s":
            catalog.serve(name, kept[pick % len(kept)])
        else:
            if action == "d":
                catalog.delete_model(name)
                kept.clear()
            catalog.upload(name, of_rows((1, 4, 7)[pick % 3]), activate=True, replace=True)
        served = load(catalog, name)
        used.update(served.model.rows()["id"])
        kept.append(served.row.version)


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_the_ids_of_an_earlier_releases_database_are_not_given_again(tmp_path, release):
    sample = Path(__file__).parents[2] / "formats" / release / "database.sqlite.gz"
    (tmp_path / "gp-distill.sqlite").write_bytes(gzip.decompress(sample.read_bytes()))
    with closing(Catalog(Settings(data=tmp_path, database=None))) as catalog:
        assert load(catalog).model.rows()["id"] == list(range(8))
        catalog.upload("m", samples.one_point(), activate=True, replace=True)
        assert observe(catalog, 1) == [8]


def test_schema_2_is_upgraded_with_its_largest_table_despite_a_damaged_version(catalog):
    for rows in (7, 4, 1):
        damaged = catalog.upload("m", of_rows(rows), activate=True)[1].student
    catalog.serve("m", 2)
    with catalog.database.write() as connection:
        connection.execute(tables.chunks.update().filter_by(blob=damaged).values(data=b"?"))
        tables.metadata.drop_all(connection, [tables.trials, tables.campaigns])
        connection.exec_driver_sql("ALTER TABLE models RENAME COLUMN next_id TO observed")
        connection.exec_driver_sql("UPDATE models SET observed = 2")
        connection.exec_driver_sql(f"UPDATE {migrations.VERSION_TABLE} SET version_num = '2'")
    catalog.database.migrate()
    assert observe(catalog, 1) == [9]
