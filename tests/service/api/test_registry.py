"""A bounded cache, and a database that is damaged."""

import asyncio

import pytest
import sqlalchemy as sa

from distill.parts import student_file
from service.api.calls import Graph
from service.api.registry import Registry
from service.errors import Damaged
from service.settings import Settings
from service.storage import tables
from tests.service import samples


@pytest.mark.parametrize(
    ("bound", "room", "calls"), [("cache_models", 2, "abacab"), ("cache_bytes", 5, "abcdeafab")]
)
def test_the_least_recently_used_model_makes_room(catalog, bound, room, calls):
    size = len(student_file(samples.one_point()))
    limit = room * size if "bytes" in bound else room
    registry = Registry(catalog.database, Settings(**{bound: limit}))
    for name in sorted(set(calls)):
        catalog.upload(name, samples.one_point(), activate=True)

    async def use():
        return [await registry.get(name) for name in calls]

    a, b, *_, a_again, b_again = asyncio.run(use())
    assert a_again is a
    assert b_again is not b


def test_four_models_stay_loaded_however_large(catalog):
    registry = Registry(catalog.database, Settings(cache_bytes=1))
    for name in "abcde":
        catalog.upload(name, samples.one_point(), activate=True)

    async def use():
        return [await registry.get(name) for name in "abcdebcdea"]

    entries = asyncio.run(use())
    assert all(again is first for first, again in zip(entries[1:5], entries[5:9], strict=True))
    assert entries[-1] is not entries[0]


def test_the_least_recently_used_models_lose_their_graphs_and_stay_loaded(catalog):
    registry = Registry(catalog.database, Settings(cache_graph_bytes=1))

    async def use(name):
        catalog.upload(name, samples.one_point(), activate=True)
        entry = await registry.get(name)
        registry.note_graph(entry, Graph("float32", gradient=False))
        return entry, entry.loaded.model

    entries, before = zip(*(asyncio.run(use(name)) for name in "abcdef"), strict=True)
    assert [bool(entry.warm) for entry in entries] == [False] * 2 + [True] * 4
    assert [e.loaded.model is m for e, m in zip(entries, before, strict=True)][1:3] == [False, True]
    assert asyncio.run(registry.get("a")) is entries[0]
    assert entries[0].loaded.model.predict(0).mean == pytest.approx(0.8)


def test_a_damaged_version_leaves_the_last_one_serving(catalog):
    registry = Registry(catalog.database, Settings())
    for name in ("m", "other"):
        catalog.upload(name, samples.one_point(), activate=True)

    async def use():
        await registry.get("m")
        head, row = catalog.upload("m", samples.two_outputs(), activate=True)
        with catalog.database.write() as connection:
            own = tables.chunks.c.blob == row.student
            data = connection.scalar(sa.select(tables.chunks.c.data).where(own))
            connection.execute(tables.chunks.update().where(own).values(data=data[:-1] + b"?"))
        registry.changed(head)
        assert (await registry.get("m")).loaded.row.version == 1
        assert (await registry.get("other")).loaded.model.predict(0).mean == pytest.approx(0.8)
        with pytest.raises(Damaged, match=r"version 2 of 'm'.*checksum"):
            await registry.get("m", 2)

    asyncio.run(use())
