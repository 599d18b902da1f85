"""The registry's cache stays within its bounds, and a damaged version does not stop serving."""

import asyncio

import numpy as np
import pytest
import sqlalchemy as sa

from distill import machine
from service.errors import Damaged
from service.serving.calls import GraphKey
from service.serving.registry import Registry
from service.settings import Settings
from service.storage import tables
from tests.service import samples

GRAPH = GraphKey("float32", True, gradient=False)


def use(catalog, calls, model=None, graph=None, **settings):
    """Get each model named in `calls` in turn. Return the entries, and their models at the time."""
    registry = Registry(catalog.database, Settings(**settings))
    for name in sorted(set(calls)):
        catalog.upload(name, model or samples.one_point(), activate=True)

    async def get(name):
        entry = await registry.get(name)
        if graph:
            registry.cache.record_graph(entry, graph, outside=False)
        return entry, entry.loaded.model

    async def in_turn():
        return [await get(name) for name in calls]

    return zip(*asyncio.run(in_turn()), strict=True)


@pytest.mark.parametrize(
    ("bound", "room", "calls"), [("cache_models", 2, "abacab"), ("cache_bytes", 5, "abcdeafab")]
)
def test_the_least_recently_used_model_makes_room(catalog, bound, room, calls):
    costs = samples.one_point().costs
    limit = room * (costs.model_bytes + costs.graph_bytes) if "bytes" in bound else room
    (a, b, *_, a_again, b_again), _ = use(catalog, calls, graph=GRAPH, **{bound: limit})
    assert a_again is a
    assert b_again is not b


@pytest.mark.parametrize(("memory", "kept"), [(2**33, True), (2**28, False)])
def test_the_budget_follows_the_memory_and_counts_pending_observations(
    catalog, monkeypatch, memory, kept
):
    monkeypatch.setattr(machine, "memory", lambda: memory)
    x = np.linspace(-9, 9, 2000)
    entries, _ = use(catalog, "abcdea", samples.one_point().observe(x, x))
    assert (entries[-1] is entries[0]) == kept


def test_the_last_model_used_stays_loaded_however_large(catalog):
    (a, a_again, _, a_anew), _ = use(catalog, "aaba", cache_bytes=1)
    assert a_again is a
    assert a_anew is not a


def test_graphs_with_a_budget_of_their_own_go_and_their_models_stay(catalog):
    costs = samples.one_point().costs
    budgets = {"cache_bytes": 6 * costs.model_bytes, "cache_graph_bytes": 4 * costs.graph_bytes}
    entries, before = use(catalog, "abcdefa", graph=GRAPH, **budgets)
    assert [bool(entry.warm) for entry in entries[1:]] == [False] * 2 + [True] * 4
    assert [e.loaded.model is m for e, m in zip(entries, before, strict=True)][2:4] == [False, True]
    assert entries[-1] is entries[0]
    assert entries[1].loaded.model.predict(0).mean == pytest.approx(0.8)


def test_a_network_is_not_warm_for_a_point_outside_its_bounds_until_it_has_met_one(catalog):
    (entry,), _ = use(catalog, "a", samples.network(), GRAPH)
    assert entry.is_warm(GRAPH, np.zeros((1, 3)))
    assert not entry.is_warm(GRAPH, np.array([[0, 0, 0], [0, 2, 0]]))
    assert not entry.is_warm(GRAPH._replace(gradient=True), np.zeros((1, 3)))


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


def test_a_point_that_breaks_a_constraint_is_not_taken_for_one_inside():
    model = samples.mixture()
    assert model.meets_constraints(np.array([[[20.0, 30, 50]], [[0, 0, 100]]]))
    assert not model.meets_constraints(np.array([[20.0, 30, 50], [20, 30, 49]]))
