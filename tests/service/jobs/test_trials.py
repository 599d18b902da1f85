"""The transactions that open and close trials, raced against each other on both databases."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from distill import limits
from distill.errors import TooLarge
from service.errors import Conflict, NotFound
from service.jobs import trials
from service.serving import kinds
from service.storage import campaigns, idempotency, tables
from service.storage.idempotency import Key
from tests.service import samples
from tests.service.harness import read
from tests.service.jobs.test_catalog import load


@pytest.fixture
def catalog(catalog):
    catalog.upload("m", samples.one_point(), activate=True)
    return catalog


def snapshot(catalog):
    return read(catalog, trials.read_snapshot, "m")


def store(catalog, seen, *points, began=0.0, key=None):
    """The ids that the points get, or None if their search has to be repeated."""
    named = [{"x0": x} for x in points]
    answer = trials.open_trials(catalog.database, seen, named, [], began=began, key=key)
    return answer and [trial["id"] for trial in json.loads(answer)["trials"]]


def test_of_the_searches_from_one_snapshot_only_one_is_stored(catalog):
    seen = snapshot(catalog)
    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(lambda _: store(catalog, seen, 1.0), range(4)))
    assert sorted(outcomes, key=bool) == [None, None, None, [1]]


def test_a_new_goal_or_student_outdates_a_search_and_an_observation_does_not(catalog):
    for change in (
        lambda: trials.set_goal(catalog.database, "m", {"minimize": "y0"}),
        lambda: catalog.upload("m", samples.one_point(), activate=True),
    ):
        seen = snapshot(catalog)
        change()
        assert store(catalog, seen, 1.0) is None
    seen = snapshot(catalog)
    catalog.observe(load(catalog), 3, 0, None, None, None)
    assert store(catalog, seen, 1.0) == [1]
    seen = snapshot(catalog)
    catalog.delete_model("m")
    with pytest.raises(NotFound):
        store(catalog, seen, 1.0)


def test_a_search_that_lost_goes_before_younger_ones_unless_its_caller_has_died(catalog):
    slow = snapshot(catalog)
    assert store(catalog, snapshot(catalog), 1.0, began=2) == [1]
    assert store(catalog, slow, 2.0, began=1) is None
    with catalog.database.write() as connection:  # However slow this machine is, it stays in force.
        assert campaigns.find(connection, "m").reserved_for == 1
        campaigns.reserve(connection, "m", 1, 1000)
    assert store(catalog, snapshot(catalog), 3.0, began=3) is None
    assert store(catalog, snapshot(catalog), 2.0, began=1) == [2]
    trials.end_turn(catalog.database, "m", began=1)
    assert store(catalog, snapshot(catalog), 3.0, began=3) == [3]
    with catalog.database.write() as connection:
        campaigns.reserve(connection, "m", 1, -1)
    assert store(catalog, snapshot(catalog), 4.0, began=4) == [4]


def test_racing_callers_close_a_trial_once(catalog):
    ids, near = store(catalog, snapshot(catalog), 1.0, 2.0, 3.0), load(catalog)

    def close(attempt):
        trial_id, way = attempt
        try:
            if (trial_id + way) % 3 == 0:
                return trials.abandon(catalog.database, "m", trial_id) or "abandoned"
            catalog.observe(near, None, way, None, None, None, trials=[trial_id])
        except (Conflict, NotFound):
            return None
        return trial_id

    with ThreadPoolExecutor(3) as pool:
        outcomes = list(filter(None, pool.map(close, [(i, way) for i in ids for way in range(3)])))
    assert len(outcomes) == 3
    stored = load(catalog).model.observations.x.ravel().tolist()
    assert sorted(stored) == [one for one in outcomes if one != "abandoned"]


def test_a_failure_after_the_observation_is_stored_undoes_it_and_the_closing(catalog, monkeypatch):
    store(catalog, snapshot(catalog), 1.0)
    monkeypatch.setattr(idempotency, "store_answer", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        catalog.observe(load(catalog), None, 0, None, None, None, trials=[1])
    seen = snapshot(catalog)
    assert (seen.trials, seen.serving.version) == ({1: {"x0": 1.0}}, 1)


def test_a_key_outlasts_jobs_and_deleting_the_model_leaves_no_point(catalog):
    key, seen = Key("trials", "k", ""), snapshot(catalog)
    trials.open_trials(catalog.database, seen, [{"a\0b": 0.1}], [], began=0, key=key)
    with catalog.database.write() as connection:
        idempotency.expire(connection, job_seconds=-1)
    assert store(catalog, snapshot(catalog), 5.0, 6.0, key=key) == [1]
    catalog.delete_model("m")
    with catalog.database.read() as connection:
        for table in (tables.trials, tables.idempotency_keys):
            assert connection.execute(sa.select(table)).all() == []


def test_open_trials_are_limited_before_any_search():
    pending = [{"x0": 0}] * (limits.PENDING_POINTS - 1)
    details = {"name": "m", "version": 1, "goal": {"minimize": "y0"}, "pending": pending}
    kinds.read("trials", b'{"count": 1}', details)
    with pytest.raises(TooLarge, match="1,023 trials are open") as refusal:
        kinds.read("trials", b'{"count": 2}', details)
    assert refusal.value.code == "too_many_trials"
