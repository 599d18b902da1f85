"""The goal and the trials of a campaign, through the real server."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from service.cli import main
from tests.service import samples
from tests.service.harness import refused

pytestmark = pytest.mark.filterwarnings("ignore::distill.DistillWarning")

GOAL = {"minimize": "lift", "constraints": {"=drag": [None, 11]}}


@pytest.fixture
def name(service):
    name = service.add(samples.two_outputs())
    service.client.set_goal(name, **GOAL)
    return name


def observe(service, name, key=None, **body):
    headers = {"Idempotency-Key": key} if key else {}
    return service.http.post("/observe", json={"model": name, **body}, headers=headers)


def test_a_goal_is_checked_and_comes_back_as_it_was_given(service):
    http, name = service.http, service.add(samples.two_outputs())
    refused(http.get(f"/models/{name}/goal"), 404, "no_goal")
    refused(http.post(f"/models/{name}/trials"), 409, "no_goal", "PUT")
    assert http.put(f"/models/{name}/goal", json=GOAL).json() == GOAL
    for goal, word in [
        ({}, "name one of the outputs"),
        ({"minimize": "lif"}, "did you mean 'lift'"),
        ({"minimize": "lift", "constraints": {"lift": [1, 0]}}, "below"),
        ({"minimize": "lift", "count": 2}, "unknown field"),
    ]:
        refused(http.put(f"/models/{name}/goal", json=goal), 422, "invalid_input", word)
    assert service.client.goal(name) == GOAL
    for method, path in (("PUT", "goal"), ("GET", "goal"), ("POST", "trials"), ("GET", "trials")):
        refused(http.request(method, f"/models/nobody/{path}", json=GOAL), 404, "unknown_model")


def test_trials_are_the_suggestions_with_the_open_ones_pending(service, name):
    client, model = service.client, samples.two_outputs()
    first = client.new_trials(name, count=2)
    second = client.new_trials(name, fixed={"c": 0.5})
    pending = [trial.x for trial in first]
    assert pending == model.suggest(count=2, **GOAL).x
    assert [second[0].x] == model.suggest(pending=pending, fixed={"c": 0.5}, **GOAL).x
    assert service.http.get(f"/models/{name}/trials").json() == {
        "trials": [{"id": i, "x": trial.x} for i, trial in enumerate(first + second, 1)]
    }


def test_concurrent_callers_share_out_the_candidates_and_a_repeat_opens_none(service, name):
    client, candidates = service.client, samples.points(6)

    def ask(i):
        return client.new_trials(name, count=2, candidates=candidates, idempotency_key=name + i)

    with ThreadPoolExecutor(6) as pool:
        batches = list(pool.map(ask, "abcabc"))
    assert batches[:3] == batches[3:]
    assert sorted(list(t.x.values()) for t in client.trials(name)) == sorted(candidates.tolist())
    path, key = f"/models/{name}/trials", {"Idempotency-Key": f"{name}a"}
    refused(service.http.post(path, headers=key), 409, "idempotency_conflict")
    more = service.http.post(path, json={"candidates": candidates.tolist()})
    refused(more, 422, "invalid_input", "0 different points")


def test_a_trial_closes_once_with_its_own_point_or_what_was_run(service, name):
    client = service.client
    a, b, c, d = client.new_trials(name, count=4, candidates=samples.points(4))
    first = observe(service, name, name, trials=[b.id, a.id], y=[[2, 10], [1, 10]]).json()
    assert observe(service, name, name, trials=[b.id, a.id], y=[[2, 10], [1, 10]]).json() == first
    refused(observe(service, name, trials=[c.id, a.id], y=[[0, 0]] * 2), 409, "trial_closed", "2")
    client.observe(name, [0.1, 0.2, 0.3], [3, 10], trials=c)
    rows = client.rows(name)
    assert rows["x"][12:] == [list(b.x.values()), list(a.x.values()), [0.1, 0.2, 0.3]]
    assert [y for y, _ in rows["y"][12:]] == [2, 1, 3]

    refused(service.http.delete(f"/models/{name}/trials/{a.id}"), 409, "trial_closed")
    client.abandon(name, d)
    refused(service.http.delete(f"/models/{name}/trials/{d.id}"), 404, "unknown_trial")
    refused(observe(service, name, trials=d.id, y=[0, 10]), 409, "trial_abandoned")
    assert client.trials(name) == []


def test_a_refused_result_leaves_its_trials_open(service, name):
    trials = service.client.new_trials(name, count=2, candidates=samples.points(2))
    for body, status, code, word in [
        ({"trials": [1, 2], "y": [[0, 10]]}, 422, "invalid_input", "rows"),
        ({"trials": [1], "x": [[0, 0, 0]] * 2, "y": [[0, 10]] * 2}, 422, "invalid_input", "each"),
        ({"trials": [1, 1], "y": [[0, 10]] * 2}, 422, "invalid_input", "more than once"),
        ({"trials": [1], "y": [[None, None]]}, 422, "invalid_input", "y"),
        ({"trials": [True], "y": [0, 10]}, 422, "invalid_input", "trials"),
        ({"trials": [2**70], "y": [0, 10]}, 422, "invalid_input", "trials"),
        ({"trials": [], "y": [0, 10]}, 422, "invalid_input", "x: is required"),
        ({"trials": [1, 7], "y": [[0, 10]] * 2}, 404, "unknown_trial", "7"),
        ({"trials": [1], "y": [0, 10], "base_version": 9}, 409, "version_conflict", "9"),
    ]:
        refused(observe(service, name, **body), status, code, word)
    assert (service.client.trials(name), service.client.model(name)["version"]) == (trials, 1)


def test_trials_that_repeat_a_batch_exactly_are_new_runs(service, name):
    client, x, y = service.client, samples.points(2), [[0, 10], [1, 10]]
    for _ in range(2):
        trials = client.new_trials(name, count=2, candidates=x)
        assert len(client.observe(name, x, y, trials=trials).ids) == 2


def test_only_deleting_the_model_changes_the_goal_or_the_trials(service, name):
    client, x = service.client, samples.points(3)
    done, running = client.new_trials(name, count=2, candidates=x, idempotency_key=name)
    client.observe(name, y=[0, 10], trials=done)
    client.serve(name, 1)
    refused(observe(service, name, trials=[done.id], y=[0, 10]), 409, "trial_closed")
    assert client.trials(name) == [running]

    client.upload(samples.alloys(), name, replace=True)
    assert client.trials(name) == []
    refused(service.http.post(f"/models/{name}/trials"), 422, "invalid_input", "stored goal")
    client.upload(samples.two_outputs(), name, replace=True)
    assert (client.goal(name), client.trials(name)) == (GOAL, [running])

    client.delete(name)
    client.upload(samples.two_outputs(), name)
    refused(service.http.get(f"/models/{name}/goal"), 404, "no_goal")
    refused(observe(service, name, trials=[running.id], y=[0, 10]), 404, "unknown_trial")
    (new,) = client.new_trials(name, candidates=x, acquisition="variance", idempotency_key=name)
    assert (new.id, client.trials(name)) == (3, [new])


def test_the_token_that_only_predicts_cannot_reach_a_campaign(guarded):
    name = guarded.add(samples.one_point())
    headers = {"Authorization": "Bearer the-token-that-only-predicts"}
    for method, path in (("PUT", "goal"), ("POST", "trials"), ("GET", "trials")):
        response = guarded.http.request(method, f"/models/{name}/{path}", headers=headers)
        refused(response, 403, "predict_only")


def test_a_failed_trial_closes_without_a_result_and_best_follows_the_stored_goal(service):
    client, name = service.client, service.add(samples.mixture())
    refused(service.http.post("/best", json={"model": name}), 404, "no_goal")
    client.set_goal(name, target={"gloss": 2.5})
    first, second, third = trials = client.new_trials(name, count=3)
    for trial in trials:
        assert (sum(trial.x.values()), trial.x["resin"] % 2.5) == (pytest.approx(100), 0)
    refused(observe(service, name, trials=[first.id], failed=False), 422, "invalid_input", "y")
    client.observe(name, failed=True, trials=first)
    client.observe(name, y=["failed", 2.0], trials=[second, third])
    rows = client.rows(name)
    assert rows["failed"] == [False] * 5 + [True] * 3 + [False]
    assert (rows["x"][6], client.trials(name)) == (list(first.x.values()), [])
    local = client.download(name)
    assert client.best(name) == local.best(target={"gloss": 2.5})
    assert client.best(name, minimize="gloss", version=1) == samples.mixture().best(
        minimize="gloss"
    )


def test_a_sheet_of_trials_is_filled_in_over_time_from_the_command_line(
    service, tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv("DISTILL_URL", service.url)
    name, sheet = service.add(samples.mixture()), tmp_path / "batch.csv"

    def run(*words):
        return main([words[0], name, *map(str, words[1:])]), *capsys.readouterr()

    def send(*results):
        sheet.write_text("\n".join([header, *map(str.__add__, lines, results)]))
        return run("observe", sheet)

    assert run("trials", "--count", 1)[0] == run("trials", "--seed", 1)[0] == 2
    assert "`gp-distill goal NAME" in run("goal")[2]
    assert json.loads(run("goal", "--maximize", "gloss")[1]) == {"maximize": ["gloss"]}
    opened = run("trials", "--count", 4, "--key", name)
    assert opened[:2] == run("trials", "--count", 4, "--key", name)[:2] == run("trials")[:2]
    header, *lines = opened[1].splitlines()
    assert header == "distill_trial,resin,filler,solvent,gloss"

    assert "the rows [6]" in send("", "2.9", "", "")[1]
    assert "no new rows. Skipped as repeats: 1" in send("", "2.9", "", "")[1]
    assert "the rows [7, 8]. Skipped as repeats: 1" in send("failed", "2.9", "2.7", "")[1]
    assert [trial.id for trial in service.client.trials(name)] == [4]
    assert run("rows")[1].splitlines()[-2].endswith(",failed")

    lines[0] = lines[0].removeprefix("1")
    status, _, error = send("2.2", "", "", "2.0")
    assert (status, "a table of their own" in error) == (2, True)
    assert (run("abandon", 4)[0], run("abandon", 4)[0]) == (0, 2)
    assert "`gp-distill trials NAME`" in run("abandon", 4)[2]
    assert run("best")[1].splitlines()[1].startswith(f"{service.client.best(name)[0]},")
