"""Real signals and real outages, against `gp-distill serve` on both databases.

Starting a process costs seconds, so the tests share one service for each database.
"""

import resource
import signal
import sqlite3
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.service import samples
from tests.service.harness import Service, holding_sqlite, is_gone, new_name, refused, until
from tests.service.samples import ONE_POINT


class Site(ExitStack):
    """A database, and the service that is on it now. `postgres` is None for SQLite."""

    def start(self):
        self.service = self.enter_context(Service(database=self.url, worker_timeout_seconds=4))
        return self.service

    def submit(self, spec=ONE_POINT):
        return self.service.client.distill(spec, name=new_name())

    def held_job(self):
        """A running job, and its training process, suspended."""
        for process in self.service.descendants("service.jobs.tasks"):
            process.suspend()
        job = self.submit()
        until(lambda: self.service.job(job.id)["state"] == "running")
        (training := self.service.training_process()).suspend()
        return job, training

    def worker(self):
        return until(lambda: self.service.descendants("service.jobs.worker"))[0]

    def await_attempt(self, job, attempt):
        until(lambda: self.service.job(job.id)["attempt"] == attempt)
        return self.service.training_process()


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def site(request, tmp_path_factory):
    with Site() as site:
        site.postgres = None
        site.url = f"sqlite:///{tmp_path_factory.mktemp('data')}/a folder with ? and %41/file"
        if request.param == "postgresql":
            site.postgres = request.getfixturevalue("postgres")
            site.url = site.enter_context(site.postgres.database("faults"))
        site.start()
        yield site


def has_loaded(process, library):
    return library in Path(f"/proc/{process.pid}/maps").read_text()


def assert_published_once(service, job, attempts):
    done = service.finished(job.id)
    assert (done["state"], done["version"], done["attempt"]) == ("succeeded", 1, attempts)
    assert service.client.model(job.name)["versions"] == [1]
    assert service.client.predict(job.name, 0).mean.item() == pytest.approx(0.8)


@pytest.mark.slow
def test_a_job_and_an_observation_outlive_a_stop_a_kill_and_a_frozen_worker(site):
    name = site.service.add(samples.one_point())
    site.service.client.observe(name, 7, 2)
    job, _ = site.held_job()
    family = site.service.descendants()
    assert site.service.stop() == 0
    assert all(map(is_gone, family))
    assert "Traceback" not in site.service.log

    site.start()
    site.await_attempt(job, 2)
    family = site.service.descendants()
    site.service.stop(signal.SIGKILL)
    until(lambda: all(map(is_gone, family)))

    service = site.start()
    assert service.client.predict(name, 7).mean.item() == pytest.approx(1.6)
    training, worker = site.await_attempt(job, 3), site.worker()
    training.suspend()
    freeze_in_a_transaction(worker, site.url) if site.postgres is None else worker.suspend()
    until(lambda: is_gone(worker) and is_gone(training))
    assert_published_once(service, job, attempts=4)
    assert "was frozen" in service.log


def freeze_in_a_transaction(worker, url):
    def holds_a_lock():
        worker.suspend()
        try:
            with holding_sqlite(url, timeout=0.5):
                worker.resume()
        except sqlite3.OperationalError:
            return True
        return False

    until(holds_a_lock, pause=0.002)


@contextmanager
def full_disk(site):
    """No write to a file succeeds: the service's own on SQLite, and else the server's."""
    if site.postgres:
        site.postgres.fill_disk()
        try:
            yield
        finally:
            site.postgres.stop()
            site.postgres.start()
        return
    writers = (psutil.Process(site.service.popen.pid), site.worker())
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        for process in writers:
            process.rlimit(resource.RLIMIT_FSIZE, (1, before[1]))
        yield
    finally:
        for process in writers:
            process.rlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_refuses_writes_and_loses_nothing(site):
    service, name = site.service, site.service.add(samples.one_point())
    service.client.observe(name, 7, 2)
    job, training = site.held_job()
    with full_disk(site):
        observation = service.http.post("/observe", json={"model": name, "x": [1], "y": [9]})
        refused(observation, 503, "database_unavailable")
        submission = service.http.post("/distill", json={"name": name, "gp": ONE_POINT})
        refused(submission, 503, "database_unavailable")
        training.resume()
        service.await_log(f"job={job.id} is trained, and waits")
        assert service.client.predict(name, 7).mean.item() == pytest.approx(1.6)
    assert_published_once(service, job, attempts=1)
    assert service.client.observe(name, 1, 1).version == 3
    assert service.client.jobs(name=name) == []


@contextmanager
def database_away(site):
    if site.postgres is None:
        with holding_sqlite(site.url):
            yield
        return
    site.postgres.stop()
    try:
        yield
    finally:
        site.postgres.start()


def test_predictions_and_training_go_on_while_the_database_is_away(site):
    service, name = site.service, site.service.add(samples.one_point())
    service.client.predict(name, 0)
    job, training = site.held_job()
    with database_away(site):
        training.resume()
        refused(service.http.get("/ready"), 503, "database_unavailable")
        assert service.http.get("/health").status_code == 200
        for points in (1, 20_000):
            answer = service.client.predict(name, np.zeros(points), gradient=True)
            assert answer.mean[-1] == pytest.approx(0.8)
        if site.postgres:
            assert "distill_database_up 0" in service.http.get("/metrics").text
    assert_published_once(service, job, attempts=1)
    assert "w0rd" not in service.log


def test_only_training_loads_torch_and_it_may_run_out_of_memory(site):
    service, job = site.service, site.submit()
    assert_published_once(service, job, attempts=1)
    service.client.observe(job.name, 1, 1)
    service.client.sample(job.name, np.zeros(40_000))
    service.client.download_onnx(job.name)
    training = service.training_process()
    family = [service.popen, *service.descendants()]
    assert [p.pid for p in family if has_loaded(p, "libtorch")] == [training.pid]

    def error_with(rows):
        x = np.linspace(0, 1e4, rows)
        done = service.finished(site.submit({**ONE_POINT, "x": x[:, None], "y": np.sin(x)}).id)
        assert (done["state"], done["code"], done["attempt"]) == ("failed", "out_of_memory", 1)
        return done["error"]

    limit = training.memory_info().vms + 2**25
    training.rlimit(resource.RLIMIT_AS, (limit, limit))
    assert "needs at least" in error_with(9000)
    assert not is_gone(training)
    # This one passes the estimate, which errs low, and then its matrix of 67 MB is refused.
    assert "ran out of memory" in error_with(2900)
    until(lambda: is_gone(training))


def test_a_job_that_keeps_dying_fails_and_the_next_one_starts(site):
    (job, training), following = site.held_job(), site.submit()
    training.kill()
    orphan = site.await_attempt(job, 2)
    site.worker().kill()
    until(lambda: is_gone(orphan))
    for attempt in (3, 4, 5):
        site.await_attempt(job, attempt).kill()
    done = site.service.finished(job.id)
    assert (done["state"], done["code"], done["attempt"]) == ("failed", "crashed", 5)
    assert "SIGKILL" in done["error"]
    site.await_attempt(following, 1)
    following.cancel()
