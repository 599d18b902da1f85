"""Real `gp-distill worker` processes on both databases, with this process playing the API."""

import signal
from contextlib import nullcontext

import sqlalchemy as sa

from service.storage import jobs, versions
from tests.service.harness import Worker, holding_sqlite, is_gone, read, submit, until


def finished(catalog, job):
    return until(lambda: not (now := read(catalog, jobs.find, job.id)).active and now)


def test_a_frozen_workers_job_goes_to_another_and_it_wakes_to_change_nothing(catalog, database_url):
    settings = {"database": database_url, "worker_timeout_seconds": 3}
    job = submit(catalog)
    with Worker(**settings) as first:
        training = first.training_process()
        training.suspend()
        # Outside any transaction, since only a supervisor could take SQLite's lock from it.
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
