"""Observations that keep arriving while their model is distilled again."""

import numpy as np
from numpy.testing import assert_allclose

from service.storage import jobs, models, versions
from tests.service import samples
from tests.service.harness import Worker, read, until


def serving(catalog):
    with catalog.database.read() as connection:
        return versions.load(connection, versions.find(connection, models.find(connection, "m")))


def test_a_version_that_is_stale_when_published_is_distilled_again(catalog, database_url):
    catalog.upload("m", samples.one_point(), activate=True)
    x = np.linspace(-9, 9, 128)[:, None]

    def observe(rows):
        return catalog.observe(serving(catalog), rows, np.sin(rows), None, None, None)

    first = observe(x[:64]).redistillation
    with Worker(database=database_url) as worker:
        training = worker.training_process()
        training.suspend()
        until(lambda: read(catalog, jobs.find, first.id).state == "running")
        worker.await_log("began attempt")
        observe(x[64:])
        training.resume()
        until(lambda: not read(catalog, jobs.active))
    with catalog.database.read() as connection:
        assert [job.state for job in jobs.page(connection, limit=9)] == ["succeeded"] * 2
    model = serving(catalog).model
    assert model.observations_since_fit == 0
    at = np.array([[0.5], [4.0]])
    expected = samples.one_point().observe(x, np.sin(x)).predict(at)
    assert_allclose(model.predict(at).mean, expected.mean, atol=1e-8)
