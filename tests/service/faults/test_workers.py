"""Real `gp-distill worker` processes on both databases, with this process playing the API."""

import signal
import sys
from contextlib import nullcontext

import pytest
import sqlalchemy as sa
from dbos import DBOSClient

from service.storage import jobs, versions, workers
from tests.service.harness import (
    Process,
    Worker,
    environment,
    holding_sqlite,
    is_gone,
    read,
    submit,
    until,
)
from tests.service.proxies import Relay

WORKER_WITH_SHORT_TIMEOUTS = """
from service.cli import main
from service.storage import postgresql
postgresql.ANSWER_SECONDS, postgresql.CONNECT_SECONDS = 4, 1
main(["worker"])
"""


def finished(catalog, job):
    return until(lambda: not (now := read(catalog, jobs.find, job.id)).active and now)


@pytest.mark.slow
def test_a_frozen_workers_job_goes_to_another_and_it_wakes_to_change_nothing(catalog, database_url):
    settings = {"database": database_url, "worker_timeout_seconds": 3}
    job = submit(catalog)
    with Worker(**settings) as first:
        training = first.training_process()
        training.suspend()
        # Freeze it outside any transaction, since only a supervisor could break its SQLite lock.
        with holding_sqlite(database_url) if "sqlite" in database_url else nullcontext():
            first.freeze()
        try:
            with Worker(**settings) as second:
                second.training_process()
                first.popen.send_signal(signal.SIGCONT)
                until(lambda: is_gone(training))
                done = finished(catalog, job)
                assert (first.stop(), second.stop()) == (0, 0)
        finally:
            first.popen.send_signal(signal.SIGCONT)
    assert (done.state, done.attempt, done.version) == ("succeeded", 2, 1)
    assert read(catalog, versions.numbers, "m") == [1]


def test_a_job_that_the_queue_lost_runs_and_one_that_is_too_slow_fails(catalog, database_url):
    lost = submit(catalog)
    with catalog.database.write() as connection:
        table = "workflow_status" if "sqlite" in database_url else "dbos.workflow_status"
        connection.execute(sa.text(f"UPDATE {table} SET status = 'ERROR'"))
    later = submit(catalog)
    with Worker(database=database_url, job_timeout_seconds=0.1) as worker:
        ends = [finished(catalog, job) for job in (lost, later)]
        assert worker.descendants() == []
    assert [(end.state, end.code, end.attempt) for end in ends] == [("failed", "timed_out", 1)] * 2
    assert ends[0].finished_at <= ends[1].started_at


def test_a_dead_workers_workflow_is_recovered_ahead_of_later_jobs(catalog, database_url):
    table = "workflow_status" if "sqlite" in database_url else "dbos.workflow_status"
    interrupted = submit(catalog)
    with catalog.database.write() as connection:
        connection.execute(sa.text(f"UPDATE {table} SET status = 'PENDING', executor_id = 'dead'"))
        jobs.claim(connection, interrupted.id, "dead")
    later = submit(catalog)
    # The queue is registered already, as after any earlier worker, so it is polled from the launch.
    client = DBOSClient(
        system_database_engine=catalog.database.engine, application_name="gp-distill"
    )
    client.register_queue("distill", worker_concurrency=1, polling_interval_sec=0.2)
    client.destroy()
    with Worker(database=database_url, job_timeout_seconds=0.1):
        first, second = (finished(catalog, job) for job in (interrupted, later))
    assert (first.code, first.attempt, first.crashes) == ("timed_out", 2, 1)
    assert first.finished_at <= second.started_at


@pytest.mark.slow
@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_worker_whose_poll_of_the_queue_hangs_takes_jobs_again(catalog, database_url, postgres):
    with Relay(postgres.port) as relay:
        env = environment(database=relay.before(database_url), job_timeout_seconds=0.1)
        with Process([sys.executable, "-c", WORKER_WITH_SHORT_TIMEOUTS], env) as worker:
            worker.await_log("is taking jobs")
            relay.silent_at = b"distill"  # Every poll of either queue sends these bytes.
            worker.await_log("no answer in 4 s")
            relay.silent_at = None
            relay.fail_over()
            assert finished(catalog, submit(catalog)).code == "timed_out"
            assert read(catalog, workers.count_alive) == 1
            assert worker.stop() == 0
    assert read(catalog, workers.count_alive) == 0


@pytest.mark.slow
@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_worker_outlives_a_frozen_database_and_a_failover(catalog, database_url, postgres):
    with Relay(postgres.port) as relay, Worker(database=relay.before(database_url)) as worker:
        worker.await_log("is taking jobs")
        with postgres.frozen():
            worker.await_log("sent no heartbeat")
        assert finished(catalog, submit(catalog)).version == 1
        relay.fail_over()
        assert finished(catalog, submit(catalog)).version == 2
        until(lambda: read(catalog, workers.count_alive) == 1)
    assert "w0rd" not in worker.log
