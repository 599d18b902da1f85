"""Real processes and real signals."""

import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.service import samples
from tests.service.harness import Service, Worker, is_gone, until
from tests.service.samples import ONE_POINT


def has_loaded(process, library):
    return library in Path(f"/proc/{process.pid}/maps").read_text()


def test_a_job_outlives_a_stop_a_kill_and_a_restart(tmp_path):
    tmp_path /= "a folder with ? and %41"
    with Service(data=tmp_path) as service:
        name = service.add(samples.one_point())
        service.client.observe(name, 7, 2)
        job = service.client.distill(ONE_POINT, name="m")
        service.training_process().suspend()
        family = service.descendants()
        assert service.stop() == 0
        assert all(is_gone(process) for process in family)
        assert "Traceback" not in service.log

    with Service(data=tmp_path) as service:
        service.training_process()
        family = service.descendants()
        service.stop(signal.SIGKILL)
        until(lambda: all(is_gone(process) for process in family))

    with Service(data=tmp_path) as service:
        assert service.client.predict(name, 7).mean.item() == pytest.approx(1.6)
        training = service.training_process()
        until(lambda: has_loaded(training, "libtorch"))
        done = service.finished(job.id)
        assert (done["state"], done["version"], done["attempt"]) == ("succeeded", 1, 3)

        service.client.sample("m", 0)
        service.client.download_onnx("m")
        service.client.observe("m", 1, 1)
        (worker,) = service.descendants("service.jobs.worker")
        assert not has_loaded(service.popen, "libtorch")
        assert not has_loaded(worker, "libtorch")


def test_a_job_that_keeps_dying_fails_and_a_dead_worker_is_replaced(tmp_path):
    with Service(data=tmp_path) as service:
        job = service.client.distill(ONE_POINT, name="m")
        orphan = service.training_process()
        orphan.parent().kill()
        until(lambda: is_gone(orphan))
        for attempt in (2, 3):
            until(
                lambda attempt=attempt: (
                    service.http.get(f"/jobs/{job.id}").json()["attempt"] == attempt
                )
            )
            service.training_process().kill()
        done = service.finished(job.id)
        assert (done["state"], done["code"]) == ("failed", "crashed")
        assert "SIGKILL" in done["error"]


def test_a_silent_workers_job_goes_to_another_and_the_first_changes_nothing(postgres_url):
    settings = {"database": postgres_url, "worker_timeout_seconds": 3}
    with Service(workers=0, **settings) as service, Worker(**settings) as first:
        job = service.client.distill(ONE_POINT, name="m")
        training = first.training_process()
        training.suspend()
        first.popen.send_signal(signal.SIGSTOP)
        try:
            with Worker(**settings) as second:
                second.training_process()
                first.popen.send_signal(signal.SIGCONT)
                until(lambda: is_gone(training))
                done = service.finished(job.id)
                assert second.stop() == 0
        finally:
            first.popen.send_signal(signal.SIGCONT)
        assert (done["state"], done["attempt"]) == ("succeeded", 2)
        assert service.client.model("m")["versions"] == [1]


def test_no_job_stays_unfinished_for_ever(tmp_path):
    with Service(data=tmp_path, workers=0) as service:
        dropped, slow = (service.client.distill(ONE_POINT, name="m") for _ in range(2))
        with closing(sqlite3.connect(tmp_path / "gp-distill.sqlite")) as database, database:
            give_up = "UPDATE workflow_status SET status = 'ERROR' WHERE workflow_uuid = ?"
            database.execute(give_up, [dropped.id])
        with Worker(data=tmp_path, job_timeout_seconds=0.1) as worker:
            ends = [service.finished(job.id) for job in (dropped, slow)]
            assert [(end["state"], end["code"]) for end in ends] == [
                ("failed", "abandoned"),
                ("failed", "timed_out"),
            ]
            assert worker.descendants() == []
