"""Several API processes on one port, and a replica that shares only their database."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.service import samples
from tests.service.harness import PATIENCE, Service, is_gone, until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def url(postgres):
    with postgres.database("replicas") as url:
        yield url


@pytest.fixture(scope="module")
def shared(url):
    with Service(database=url, workers=0, api_processes=2) as service:
        until(lambda: service.log.count("is answering") == 2)
        yield service
        family = service.descendants()
        service.stop(signal.SIGKILL)
        until(lambda: all(map(is_gone, family)))


@pytest.fixture(scope="module")
def replica(url):
    with Service(database=url, workers=0) as service:
        yield service


@pytest.fixture
def each(shared):
    """A client of each process, which took its connection while the other was suspended."""
    with (
        httpx.Client(base_url=shared.url, timeout=PATIENCE) as one,
        httpx.Client(base_url=shared.url, timeout=PATIENCE) as two,
    ):
        for client, other in zip((one, two), shared.descendants("service.server"), strict=True):
            other.suspend()
            try:
                client.get("/health")
            finally:
                other.resume()
        yield one, two


def predict(http, name, **query):
    return http.get("/predict", params={"model": name, "x": 0, **query})


def test_processes_on_one_port_see_each_others_writes_at_once_and_share_metrics(shared, each):
    name = shared.add(samples.one_point())
    for version in range(2, 22):
        writer, reader = each[version % 2], each[1 - version % 2]
        writer.post("/observe", json={"model": name, "x": [version], "y": [0]})
        assert predict(reader, name).json()["version"] == version
    counted = 'distill_request_seconds_count{method="POST",route="/observe",status="200"} 20.0'
    assert all(counted in http.get("/metrics").text for http in each)


def test_replicas_agree(shared, replica):
    name = shared.add(samples.one_point())
    assert predict(replica.http, name).json()["version"] == 1
    shared.client.observe(name, 0, 5)
    assert predict(replica.http, name, version=2).json() == predict(shared.http, name).json()
    shared.client.serve(name, 1)
    until(lambda: predict(replica.http, name).json()["version"] == 1)
    shared.client.delete_version(name, 2)
    until(lambda: predict(replica.http, name, version=2).status_code == 404)


def test_a_swap_under_load_drops_no_request_and_mixes_no_versions(shared, replica):
    models = [samples.one_point().observe(0, y, noise_variance=y) for y in range(1, 9)]
    name, enough = shared.add(models[0]), threading.Event()

    def ask(service):
        seen = set()
        while not enough.is_set() or len(models) not in seen:
            answer = predict(service.http, name).raise_for_status().json()
            expected = models[answer["version"] - 1].predict(0)
            assert answer["mean"][0] == pytest.approx(expected.mean[0])
            assert answer["variance"][0] == pytest.approx(expected.variance[0])
            seen.add(answer["version"])
        return seen

    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(ask, service) for service in (shared, shared, replica, replica)]
        try:
            for version, model in enumerate(models[1:], 2):
                shared.client.upload(model, name, replace=True)
                replica.client.serve(name, version - 1)
                shared.client.serve(name, version)
                replica.client.delete_version(name, version - 1)
        finally:
            enough.set()
    assert all(len(caller.result()) > 1 for caller in callers)


def test_a_killed_api_process_is_replaced_while_the_other_answers(shared):
    name = shared.add(samples.one_point())
    (victim := shared.descendants("service.server")[0]).kill()
    until(lambda: is_gone(victim))
    with httpx.Client(base_url=shared.url, timeout=PATIENCE) as http:
        assert predict(http, name).status_code == 200
    until(lambda: len(shared.descendants("service.server")) == 2)


@pytest.mark.filterwarnings("ignore:.*expects no improvement")  # Every candidate is asked for.
def test_callers_at_different_replicas_get_different_points(shared, replica):
    name, candidates = shared.add(samples.two_outputs()), samples.points(8)
    shared.client.set_goal(name, minimize="lift")

    def ask(i):
        return (shared, replica)[i % 2].client.new_trials(name, candidates=candidates)[0]

    with ThreadPoolExecutor(8) as pool:
        trials = sorted(pool.map(ask, range(8)), key=lambda trial: trial.id)
    assert sorted(list(trial.x.values()) for trial in trials) == sorted(candidates.tolist())
    assert replica.client.trials(name) == trials
    shared.client.observe(name, y=[0, 10], trials=trials[0])
    assert replica.client.trials(name) == trials[1:]
