"""Observations that keep arriving while their model is distilled again."""

import time

import numpy as np
import pytest
from numpy.testing import assert_allclose

from distill import limits
from distill.errors import TooLarge
from distill.hosting import HostedModel
from service.storage import jobs, models, tables, versions
from tests.service import samples
from tests.service.harness import read, until


def test_a_steady_feed_fails_no_job_and_loses_no_observation(service):
    name = service.add(samples.one_point())
    x = np.random.default_rng(0).uniform(-9, 9, (40, 25, 1))
    for rows in x:
        samples.quietly(service.client.observe, name, rows, np.sin(rows))
        time.sleep(0.05)
    until(lambda: not service.client.model(name)["stale"])
    states = [job.state for job in service.client.jobs(name=name)]
    assert len(states) > 1
    assert set(states) == {"succeeded"}
    assert_allclose(HostedModel.of(service.client.download(name)).observations.x, x.reshape(-1, 1))
    rows, at = np.append(x, 0), np.array([0.5, 4.0])
    gram, cross = (np.exp(-0.5 * (a[:, None] - rows) ** 2) for a in (rows, at))
    weights = np.linalg.solve(gram + 0.25 * np.eye(len(rows)), np.append(np.sin(x), 1))
    assert_allclose(service.client.predict(name, at).mean[:, 0], cross @ weights, atol=0.01)


def test_a_model_that_is_full_after_a_failed_job_is_distilled_again_in_a_while(catalog):
    def observe(count):
        with catalog.database.read() as connection:
            row = versions.find(connection, models.find(connection, "m"))
            near = versions.load(connection, row)
        return catalog.observe(near, np.zeros(count), np.zeros(count), None, None, None)

    def queued_after_a_refusal():
        with pytest.raises(TooLarge):
            observe(1)
        return len(read(catalog, jobs.active))

    catalog.upload("m", samples.one_point(), activate=True)
    job = observe(limits.PENDING_OBSERVATIONS).redistillation
    with catalog.database.write() as connection:
        jobs.fail(connection, job, "it failed", "internal_error")
    assert queued_after_a_refusal() == 0
    with catalog.database.write() as connection:
        connection.execute(tables.jobs.update().values(finished_at=tables.Now() - 61))
    assert [queued_after_a_refusal(), queued_after_a_refusal()] == [1, 1]
