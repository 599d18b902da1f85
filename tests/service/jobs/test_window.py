"""A model with a window in the database, whose older rows must not pile up."""

import numpy as np
import pytest
import sqlalchemy as sa
from numpy.testing import assert_allclose

import distill
from distill.hosting import HostedModel
from service.storage import tables
from tests.service import samples
from tests.service.harness import new_name, read
from tests.service.jobs.test_catalog import load

WINDOW, X = 6, np.linspace(0, 6, 30)
SPEC = {"kernel": {"type": "rbf"}, "noise_variance": 0.01, "x": X, "y": np.sin(X)}
LATER = np.random.default_rng(0).uniform(0, 6, 40)


@pytest.fixture(scope="module")
def model():
    return distill.train(SPEC, window=WINDOW)


def test_each_version_loads_as_it_was_and_old_rows_go_with_old_versions(catalog, model):
    catalog.upload("m", HostedModel.of(model), activate=True)
    for x in np.split(LATER, [1, 2, 3, 4, 5, 7, 8, 20, 21, 22, 25, 26, 27, 30, 33, 36, 39]):
        model = model.observe(x, np.sin(x) + 1)
        observed = catalog.observe(load(catalog), x, np.sin(x) + 1, None, None, None)
        assert observed.redistillation is None
        assert observed.receipt["ids"][-1] == model.rows()["id"][-1]
        loaded = load(catalog).model
        assert loaded.rows() == model.rows()
        assert_allclose(loaded.predict(X).variance, model.predict(X).variance, rtol=1e-7)
    for version in range(1, observed.row.version):
        catalog.delete_version("m", version, scrub=False)
    count = sa.select(sa.func.count()).select_from(tables.batches)
    assert read(catalog, lambda connection: connection.scalar(count)) <= WINDOW
    assert load(catalog).model.rows() == model.rows()


def test_it_is_trained_tracked_rolled_back_and_distilled_again_through_the_server(service, model):
    client, name = service.client, new_name()
    client.distill(SPEC, name=name, window=WINDOW).wait()
    for x in LATER[:15]:
        observed = samples.quietly(client.observe, name, [x], [np.sin(x) + 1])
        model = model.observe([x], [np.sin(x) + 1])
    assert_allclose(client.predict(name, X).mean, model.predict(X).mean, atol=1e-6)
    described = client.model(name)
    assert (described["observations"], described["stale"]) == (WINDOW, False)

    client.redistill(name, window=4).wait()
    assert client.download(name).rows()["id"][30:] == list(range(41, 45))
    client.serve(name, observed.version - 3)
    assert samples.quietly(client.observe, name, [1.0], [np.sin(1) + 1]).ids == [45]
    assert client.download(name).rows()["id"][30:] == [*range(37, 42), 45]
