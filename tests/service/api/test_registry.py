"""Replicas, a bounded cache, and a database that is away or damaged."""

import asyncio

import pytest
import sqlalchemy as sa

from service.api.registry import Registry
from service.errors import Damaged
from service.settings import Settings
from service.storage import tables
from tests.service import samples
from tests.service.harness import Service, refused, until


@pytest.mark.parametrize("bound", ["cache_models", "cache_bytes"])
def test_the_least_recently_used_model_makes_room(catalog, bound):
    size = len(samples.one_point().to_bytes(observations=False))
    registry = Registry(catalog.database, Settings(**{bound: 2 * size if "bytes" in bound else 2}))
    for name in "abc":
        catalog.upload(name, samples.one_point(), activate=True)

    async def use():
        return [await registry.get(name) for name in "abacab"]

    a, b, *_, a_again, b_again = asyncio.run(use())
    assert a_again is a
    assert b_again is not b


def test_a_damaged_version_leaves_the_last_one_serving(catalog):
    registry = Registry(catalog.database, Settings())
    catalog.upload("m", samples.one_point(), activate=True)

    async def use():
        await registry.get("m")
        head, row = catalog.upload("m", samples.two_outputs(), activate=True)
        with catalog.database.write() as connection:
            own = tables.chunks.c.blob == row.student
            data = connection.scalar(sa.select(tables.chunks.c.data).where(own))
            connection.execute(tables.chunks.update().where(own).values(data=data[:-1] + b"?"))
        registry.note(head)
        assert (await registry.get("m")).loaded.row.version == 1
        with pytest.raises(Damaged, match=r"version 2 of 'm'.*checksum"):
            await registry.get("m", 2)

    asyncio.run(use())


def test_replicas_agree_and_outlast_their_database(postgres, postgres_url):
    with Service(database=postgres_url) as one, Service(database=postgres_url, workers=0) as other:
        name = one.add(samples.two_outputs())

        def predict(**query):
            return other.http.get("/predict", params={"model": name, "x": "0,0,0", **query})

        assert predict().json()["version"] == 1
        one.client.observe(name, [0, 0, 0], [5, 5])
        assert (
            predict(version=2).json()["mean"] == one.client.predict(name, [0, 0, 0]).mean.tolist()
        )
        assert predict(version=1).status_code == 200
        one.client.delete_version(name, 1)
        until(lambda: predict(version=1).status_code == 404)

        job = one.client.redistill(name)
        training = one.training_process()
        until(lambda: training.cpu_times().user > 0.5)
        training.suspend()
        postgres.stop()
        try:
            assert predict().json()["version"] == 2
            assert other.http.get("/health").status_code == 200
            refused(other.http.get("/ready"), 503, "database_unavailable")
            refused(other.http.get("/jobs"), 503, "database_unavailable")
            assert "distill_database_up 0" in other.http.get("/metrics").text
        finally:
            training.resume()
            postgres.start()

        assert one.finished(job.id)["version"] == 3
        assert predict().json()["version"] == 3
        assert "w0rd" not in one.log + other.log
