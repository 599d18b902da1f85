from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose

import distill
from distill.hosting import HostedModel
from tests.service import samples
from tests.service.harness import new_name, refused, until


def test_an_observation_changes_the_posterior_where_it_was_made(service):
    name = service.add(samples.one_point())
    answer = service.http.post("/observe", json={"model": name, "x": [7], "y": [2]}).json()
    assert (answer["version"], answer["observations_since_fit"], answer["stale"]) == (2, 1, False)
    after = service.client.predict(name, [0, 7])
    assert after.version == 2
    assert_allclose(after.mean, [[0.8], [1.6]], atol=1e-6)
    assert_allclose(after.variance, [[0.2], [0.2]], atol=1e-6)
    assert_allclose(service.client.predict(name, 7, version=1).variance, 1, atol=1e-6)


def test_concurrent_observations_are_all_kept(service):
    name, x, y = (
        service.add(samples.two_outputs()),
        samples.points(24),
        samples.points(24, 2)[:, :2],
    )
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda *row: service.client.observe(name, *row), x, y))
    assert sorted(answer.version for answer in answers) == list(range(2, 26))
    at = samples.points(5, 3)
    mean, _ = samples.exact(at, np.vstack([samples.X, x]), np.vstack([samples.Y, y]))
    assert_allclose(service.client.predict(name, at).mean, mean, atol=1e-6)


def test_a_repeat_counts_once_and_a_stale_base_is_refused(service):
    name, key = service.add(samples.one_point()), {"Idempotency-Key": new_name()}
    body = {"model": name, "x": [1], "y": [1], "base_version": 1}
    first, second = (service.http.post("/observe", json=body, headers=key) for _ in range(2))
    assert first.json() == second.json()
    refused(service.http.post("/observe", json=body), 409, "version_conflict", "1 is not", "2 is")
    other = service.http.post("/observe", json={**body, "y": [2]}, headers=key)
    refused(other, 409, "idempotency_conflict")
    assert service.client.model(name)["versions"] == [1, 2]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"y": [[1]]}, ["y", "2 outputs"]),
        ({"y": [[None, None]]}, ["y[0]", "missing"]),
        ({"noise_variance": -1}, ["noise_variance", "negative"]),
        ({"x": []}, ["x", "one or more"]),
        ({"version": 1}, ["'version'"]),
    ],
)
def test_a_bad_observation_makes_no_version(service, two_outputs, change, words):
    body = {"model": two_outputs, "x": [[0, 0, 0]], "y": [[1, 2]], **change}
    refused(service.http.post("/observe", json=body), 422, "invalid_input", *words)
    assert service.client.model(two_outputs)["versions"] == [1]


def test_a_stale_network_is_distilled_again_beside_a_long_job(service):
    name, x = service.add(samples.network()), samples.points(10)
    long_job = service.client.distill(samples.TWO_OUTPUTS, name=new_name(), **samples.ENDLESS)
    until(lambda: service.client.job(long_job.id).state == "running")
    held = until(lambda: service.descendants("service.jobs.tasks"))
    for process in held:
        process.suspend()
    try:
        job = service.client.observe(name, x, x[:, 0]).redistillation
        until(lambda: service.client.job(job.id).state == "running")
    finally:
        long_job.cancel()
        for process in held:
            with suppress(psutil.NoSuchProcess):
                process.resume()
    done = service.finished(job.id)
    assert (done["state"], done["version"]) == ("succeeded", 3)
    model = service.client.download(name)
    assert model.observations_since_fit == 0
    assert_allclose(HostedModel.of(model).observations.x, x)


def test_the_caller_is_told_when_no_one_will_distil_again(guarded):
    name, x = guarded.add(samples.network()), samples.points(11)
    with pytest.warns(distill.DistillWarning, match="may drift.*no worker"):
        job = guarded.client.observe(name, x[:10], x[:10, 0]).redistillation
    job.cancel()
    with pytest.warns(distill.DistillWarning, match=f"job {job.id} did not"):
        guarded.client.observe(name, x[10], 0)


@pytest.mark.parametrize(
    ("body", "word"),
    [
        ({"refit": "yes"}, "refit"),
        ({"options": {"kernel": "rbf"}}, "keeps its kernel"),
        ({"options": {"features": "kernel", "width": 8}}, "width"),
    ],
)
def test_an_impossible_redistillation_is_refused_at_once(service, two_outputs, body, word):
    refused(
        service.http.post(f"/models/{two_outputs}/redistill", json=body), 422, "invalid_input", word
    )


def test_an_observation_that_the_model_cannot_take_in_is_refused_and_changes_nothing(service):
    spec = {**samples.ONE_POINT, "kernel": {"type": "polynomial", "degree": 6, "offset": 1}}
    name = service.add(samples.quietly(distill.train, spec, bounds=[-3, 3]))
    before = service.client.predict(name, 1)
    response = service.http.post("/observe", json={"model": name, "x": [1e40], "y": [1]})
    assert (response.status_code, service.client.model(name)["versions"]) == (422, [1])
    assert "overflow" in response.json()["error"]
    assert service.client.predict(name, 1).mean == before.mean


def test_deleting_a_model_that_has_only_a_job_cancels_it(guarded):
    job = guarded.client.distill(samples.ONE_POINT, name=new_name())
    assert guarded.http.delete(f"/models/{job.name}").status_code == 204
    assert guarded.job(job.id)["state"] == "cancelled"
    refused(guarded.http.delete(f"/models/{job.name}"), 404, "unknown_model")
