"""The transactions, on both databases, with this process playing the worker."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sqlalchemy as sa
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from distill.errors import InvalidInput
from distill.hosting import HostedModel
from service.errors import Conflict, QueueFull
from service.storage import jobs, models, tables, versions
from service.storage.idempotency import Key
from tests.service import samples
from tests.service.harness import new_name, submit


def write(catalog, change, *arguments):
    with catalog.database.write() as connection:
        return change(connection, *arguments)


def load(catalog, name="m", version=None, near=None):
    with catalog.database.read() as connection:
        row = versions.find(connection, models.find(connection, name), version)
        return versions.load(connection, row, near=near)


def count(catalog, table):
    with catalog.database.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


def claim(catalog, job, worker="one"):
    return write(catalog, jobs.claim, job.id, worker)


def observe(catalog, rows, name="m", key=None):
    near = load(catalog, name)
    x = samples.points(rows, seed=near.row.version)
    return catalog.observe(near, x, x[:, 0], None, None, key)


@pytest.fixture
def redistilling(catalog):
    """Return a running re-distillation of version 2, and the model that it has trained."""
    catalog.upload("m", samples.network(), activate=True)
    return claim(catalog, observe(catalog, 10).redistillation), samples.redistilled_network()


def test_only_the_latest_attempt_publishes_and_only_once(catalog):
    job = submit(catalog)
    zombie = claim(catalog, job)
    with pytest.raises(jobs.ClaimLost):
        claim(catalog, job, "two")
    write(catalog, jobs.record_crash, zombie, "its worker died")
    current = claim(catalog, job, "two")
    with pytest.raises(jobs.ClaimLost):
        catalog.publish(zombie, samples.one_point())
    with pytest.raises(jobs.ClaimLost):
        write(catalog, jobs.fail, zombie, "too late", "error")
    assert catalog.publish(current, samples.one_point()).version == 1
    with pytest.raises(jobs.ClaimLost):
        catalog.publish(current, samples.one_point())
    assert (count(catalog, tables.versions), count(catalog, tables.students)) == (1, 1)


def test_cancelling_and_publishing_never_both_win(catalog):
    model = samples.one_point()
    for _ in range(8):
        job, before = claim(catalog, submit(catalog)), count(catalog, tables.versions)
        with ThreadPoolExecutor() as pool:
            published = pool.submit(catalog.publish, job, model)
            cancelled = pool.submit(catalog.cancel, job.id)
        outcome = (type(published.exception()), type(cancelled.exception()))
        assert outcome in ((jobs.ClaimLost, type(None)), (type(None), Conflict))
        assert count(catalog, tables.versions) - before == (published.exception() is None)


def test_a_job_that_keeps_crashing_fails_but_a_clean_stop_costs_nothing(catalog):
    job = submit(catalog)
    for _ in range(2 * jobs.MAX_CRASHES):
        assert write(catalog, jobs.requeue, claim(catalog, job)).state == "queued"
    ends = [
        write(catalog, jobs.record_crash, claim(catalog, job), "no\0 memory")
        for _ in range(jobs.MAX_CRASHES)
    ]
    assert [end.state for end in ends] == ["queued"] * 4 + ["failed"]
    assert (ends[-1].code, ends[-1].error) == ("crashed", "gave up after 5 attempts: no memory")


def test_requests_with_one_key_make_one_job_and_the_queue_never_overfills(catalog):
    with ThreadPoolExecutor(6) as pool:
        duplicates = list(pool.map(submit, [catalog] * 6, [Key("distill", "k", "same")] * 6))
        others = [pool.submit(submit, catalog) for _ in range(6)]
    assert len({job.id for job in duplicates}) == 1
    assert sum(isinstance(other.exception(), QueueFull) for other in others) == 4
    assert count(catalog, tables.jobs) == count(catalog, tables.blobs) == 3


def test_observers_that_all_start_from_one_version_are_all_kept(catalog):
    catalog.upload("m", samples.one_point(), activate=True)
    near = load(catalog)
    with ThreadPoolExecutor(6) as pool:
        list(
            pool.map(
                lambda i: catalog.observe(near, i, i, None, None, Key("o", str(i), "")),
                [*range(12)] * 2,
            )
        )
    assert sorted(load(catalog).model.observations.x.ravel()) == list(range(12))


@pytest.mark.slow
def test_a_row_that_arrives_meanwhile_and_has_no_logarithm_stays_and_fails_the_job(catalog):
    def add(y):
        catalog.observe(load(catalog), [50, 25, 25], [y], None, None, None)

    def distil(**changes):
        job = claim(catalog, catalog.request_redistillation("m", None, **changes))
        model = HostedModel.of(samples.quietly(load(catalog).model.redistill, **changes))
        return job, model

    catalog.upload("m", samples.mixture(), activate=True)
    job, model = distil(log=["gloss"])
    add(-1.0)
    with pytest.raises(InvalidInput, match="observed during this job"):
        catalog.publish(job, model)
    assert load(catalog).model.rows()["y"][-1] == [-1.0]
    catalog.cancel(job.id)
    catalog.publish(*distil(log=["gloss"], forget=[6]))
    assert load(catalog).model.describe()["log"] == ["gloss"]


def test_what_arrives_meanwhile_is_carried_over_and_distilled_next(catalog, redistilling):
    job, model = redistilling
    meanwhile = observe(catalog, 11)
    assert meanwhile.redistillation.id == job.id
    assert catalog.publish(job, model).version == 4
    served = load(catalog)
    assert (served.row.version, served.model.observations_since_fit) == (4, 11)
    np.testing.assert_array_equal(
        served.model.observations.x, meanwhile.loaded.model.observations.x
    )
    (following,) = write(catalog, jobs.active)
    assert (following.kind, following.request["pending"]) == ("redistill", 11)


@pytest.mark.parametrize(
    "overtake",
    [
        lambda catalog: catalog.serve("m", 1),
        lambda catalog: catalog.upload("m", samples.one_point(), activate=True, replace=True),
        lambda catalog: catalog.publish(
            claim(catalog, submit(catalog, replace=True)), samples.one_point()
        ),
        lambda catalog: catalog.delete_model("m"),
        lambda catalog: catalog.request_redistillation("m", refit=True, options={}, key=None),
    ],
    ids=["rollback", "upload", "distillation", "deletion", "refit"],
)
def test_a_redistillation_never_undoes_what_came_after_it(catalog, redistilling, overtake):
    overtake(catalog)
    before = write(catalog, models.heads, ["m"])
    with pytest.raises(jobs.ClaimLost):
        catalog.publish(*redistilling)
    assert write(catalog, models.heads, ["m"]) == before
    assert write(catalog, jobs.find, redistilling[0].id).code == "superseded"


def test_a_version_that_does_not_serve_disturbs_no_redistillation(catalog, redistilling):
    catalog.publish(claim(catalog, submit(catalog, activate=False)), samples.one_point())
    assert catalog.publish(*redistilling).version == load(catalog).row.version == 4


def test_a_failed_redistillation_waits_for_twice_the_observations(catalog, redistilling):
    failed = write(catalog, jobs.fail, redistilling[0], "too far from the teacher", "fidelity_gate")
    assert observe(catalog, 9).redistillation.id == failed.id
    assert observe(catalog, 1).redistillation.state == "queued"


def test_one_asked_for_redistillation_at_a_time(catalog):
    catalog.upload("m", samples.one_point(), activate=True)
    catalog.request_redistillation("m", refit=False, options={}, key=None)
    with pytest.raises(Conflict, match="already"):
        catalog.request_redistillation("m", refit=True, options={}, key=None)


def test_a_new_distillation_says_that_it_left_observations_behind(catalog):
    catalog.upload("m", samples.network(), activate=True)
    job = claim(catalog, submit(catalog, replace=True))
    observe(catalog, 1)
    assert "has not seen them" in catalog.publish(job, samples.one_point()).warnings[-1]


def test_each_observation_takes_the_same_room(catalog):
    catalog.upload("m", samples.network(), activate=True)
    chunks = count(catalog, tables.chunks)
    for _ in range(20):
        observe(catalog, 1)
    with catalog.database.read() as connection:
        sizes = connection.scalars(sa.select(sa.func.length(tables.batches.c.data))).all()
    assert (len(sizes), len(set(sizes)), count(catalog, tables.chunks)) == (20, 1, chunks)


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
@pytest.mark.slow
def test_a_thousand_observations_leave_the_model_as_it_was(catalog):
    catalog.upload("m", samples.network(), activate=True)
    loaded, x = load(catalog), samples.points(1000)
    for row in x:
        loaded = catalog.observe(loaded, row, np.sin(2 * row[0]) + row[1], None, None, None).loaded
    (job,) = write(catalog, jobs.active)
    catalog.publish(
        claim(catalog, job), HostedModel.of(samples.quietly(load(catalog).model.redistill))
    )
    model, before = load(catalog).model, samples.network()
    np.testing.assert_array_equal(model.observations.x, x)
    assert (model.observations_since_fit, model.fidelity.size) == (0, before.fidelity.size)
    # Only the small GP that answers outside the bounds may have grown, to its cap.
    assert len(model.to_onnx()) < 2**20


@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.sampled_from("oooosddu"), st.integers(0, 99)), min_size=10, max_size=16)
)
def test_any_history_keeps_each_versions_observations_and_nothing_else(catalog, history):
    name = new_name()
    catalog.upload(name, samples.one_point(), activate=True)
    expected, serving, last = {1: []}, 1, 1
    for action, pick in history:
        chosen = sorted(expected)[pick % len(expected)]
        if action == "o":
            catalog.observe(load(catalog, name, chosen), last, 0, None, serving, None)
            expected[last + 1] = [*expected[serving], last]
            serving = last = last + 1
        elif action == "u":
            catalog.upload(name, samples.one_point().observe(-last, 0), activate=False)
            expected[last + 1], last = [-last], last + 1
        elif action == "s":
            serving = catalog.serve(name, chosen).serving
        elif chosen != serving:
            catalog.delete_version(name, chosen)
            del expected[chosen]
    near = None
    for version, seen in expected.items():
        near = load(catalog, name, version, near)
        assert near.model.observations.x.ravel().tolist() == seen
    assert count(catalog, tables.batches) == len({x for seen in expected.values() for x in seen})
    catalog.delete_model(name)
    for table in (tables.batches, tables.students, tables.blobs, tables.chunks):
        assert count(catalog, table) == 0
