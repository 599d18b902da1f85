"""Suggestions, ids, surprises, forgetting and refits, through the real server."""

import csv
import io
import json
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import distill
from service.cli import main
from tests.service import samples
from tests.service.harness import PATIENCE, new_name, refused

pytestmark = pytest.mark.filterwarnings("ignore::distill.DistillWarning")

X = np.linspace(0, 3, 20)
Y = np.sin(2 * X) + 0.01 * np.random.default_rng(0).standard_normal(20)


@pytest.fixture(scope="module")
def sine():
    return distill.train(distill.Dataset({"t": X}, {"lift": Y}), kernel="rbf")


def settled(client, name):
    deadline = time.monotonic() + PATIENCE
    while any(job.state in ("queued", "running") for job in client.jobs(name=name)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return client.model(name)


def test_a_suggestion_is_the_local_models_and_the_predict_token_may_ask(guarded):
    model = samples.two_outputs()
    name, wish = guarded.add(model), {"minimize": "lift", "count": 2, "fixed": {"c": 0.5}}
    with distill.Client(guarded.url, "the-token-that-only-predicts") as client:
        found = client.suggest(name, constraints={"=drag": [-np.inf, 9]}, **wish)
        with pytest.raises(distill.DistillError, match="may only predict"):
            client.rows(name)
    local = model.suggest(constraints={"=drag": [None, 9]}, **wish)
    assert (found.x, found.version) == (local.x, 1)
    assert_allclose(found.feasibility, local.feasibility)
    body = {"model": name, "minimize": "lift"}
    refused(guarded.http.post("/suggest", json=body | {"count": 999}), 413, "too_large", "count")
    body["maximize"] = "lift"
    refused(guarded.http.post("/suggest", json=body), 422, "invalid_input", "is in both")


def test_a_slip_is_named_refitted_forgotten_and_brought_back_by_a_rollback(service, sine):
    client, name = service.client, service.add(sine)
    with pytest.warns(distill.DistillWarning, match=r"row 1 \(id 21\)"):
        slip = client.observe(name, [0.5, 1.0], [0.84, 90.9], idempotency_key="slip")
    p = sine.predict([0.5, 1.0])
    expected = np.abs([[0.84], [90.9]] - p.mean) / np.sqrt(p.variance + p.noise_variance)
    assert (slip.ids, slip.stale) == ([20, 21], False)
    assert_allclose(slip.surprise, expected, rtol=1e-3)
    again = client.observe(name, [0.5, 1.0], [0.84, 90.9], idempotency_key="slip")
    assert (again.version, again.ids) == (slip.version, slip.ids)
    slip.redistillation.wait()
    assert client.model(name)["surprising"] == [21]

    job = client.redistill(name, forget=[21, 0], bounds={"t": [0, 4]})
    assert client.observe(name, [2.0], [np.sin(4)]).ids == [22]
    job.wait()
    described = settled(client, name)
    assert (described["surprising"], described["bounds"]) == ([], [[0, 4]])
    assert client.rows(name)["id"] == [*range(1, 21), 22]
    assert client.predict(name, [1.0]).mean.item() == pytest.approx(np.sin(2), abs=0.02)
    forget = service.http.post(f"/models/{name}/redistill", json={"forget": [99]})
    refused(forget, 422, "unknown_row", "no row has the id 99")

    client.serve(name, slip.version)
    assert client.rows(name)["id"] == list(range(22))
    assert client.observe(name, [2.0], [-0.75]).ids == [23]  # 22 is another row's for good.
    assert client.download(name).rows()["id"][-2:] == [21, 23]


def test_a_name_with_observations_is_used_again_only_on_request(service, sine, tmp_path):
    client, name = service.client, service.add(sine)
    client.observe(name, [0.5], [0.84])
    (spec := tmp_path / "gp.json").write_text(json.dumps(samples.ONE_POINT))
    body = {"name": name, "gp": samples.ONE_POINT}
    refused(service.http.post("/distill", json=body), 409, "model_has_observations", "`replace`")
    for send in (lambda: client.distill(spec, name), lambda: client.upload(sine, name)):
        with pytest.raises(distill.DistillError, match="serving with observations"):
            send()
    submit = ["submit", str(spec), "--name", name, "--url", service.url]
    assert (main(submit), client.model(name)["versions"]) == (2, [1, 2])
    assert main([*submit, "--replace"]) == 0
    assert client.observe(name, [0.5], [0.8]).ids == [21]
    assert client.upload(sine, name, replace=True) == 5


def test_a_growing_sheet_adds_only_its_new_rows(service, sine, tmp_path):
    client, name, sheet = service.client, service.add(sine), tmp_path / "sheet.csv"
    frame = pd.DataFrame({"t": [*X, 0.4, 1.1], "lift": [*Y, np.sin(0.8), np.sin(2.2)]})
    answers = []
    for rows in (21, 22, 22):
        frame[:rows].to_csv(sheet, index=False)
        answers.append(client.observe(name, sheet))
    answers.append(client.observe(name, frame))
    assert [(one.version, one.ids, one.skipped, one.surprise.shape) for one in answers] == [
        (2, [20], 20, (1, 1)),
        (3, [21], 21, (1, 1)),
        *[(3, [], 22, (0, 0))] * 2,
    ]
    body = {"model": name, "x": frame["t"].tolist(), "y": frame["lift"].tolist()}
    key = {"Idempotency-Key": name}
    first, second = (service.http.post("/observe", json=body, headers=key) for _ in range(2))
    assert (first.json()["skipped"], first.json()) == (22, second.json())
    other = service.add(samples.one_point())
    sheet.write_text("x0,y0\n1,0.5\n2,0.25\n")
    client.observe(other, sheet)
    assert client.observe(other, sheet, repeats="keep").ids == [3, 4]
    assert client.observe(other, [1, 2], [0.5, 0.25], repeats="keep").ids == [5, 6]


def test_a_confirmed_row_stops_being_surprising_and_forgetting_refits(service, sine):
    client, name = service.client, service.add(sine)
    client.redistill(name, auto_refit=False).wait()
    assert client.observe(name, [0.5], [1.5]).ids == client.model(name)["surprising"] == [20]
    client.redistill(name, confirm=[20], refit=True).wait()
    assert client.model(name)["surprising"] == []
    noises = [client.model(name)["noise_variance"][0]]
    client.redistill(name, forget=[20]).wait()
    noises.append(client.model(name)["noise_variance"][0])
    assert noises[0] > 0.005 and noises[1] < 0.0005


def test_the_automatic_refit_does_without_an_output_that_has_no_rows(service):
    client, name = service.client, new_name()
    data = distill.Dataset([], [], input_names=["t"], output_names=["lift", "wear"])
    client.distill(data, name, bounds=[0, 3], kernel="rbf").wait()
    job = client.observe(name, X, [[y, None] for y in Y]).redistillation
    assert job.wait().state == "succeeded"
    assert client.predict(name, [1.0]).mean[0, 0] == pytest.approx(np.sin(2), abs=0.02)


def test_a_cold_start_refits_itself_unless_it_is_told_not_to(service):
    client, names = service.client, [new_name(), new_name()]
    data = distill.Dataset([], [], input_names=["t"], output_names=["lift"])
    for name, auto_refit in zip(names, (True, False), strict=True):
        client.distill(data, name, bounds=[0, 3], auto_refit=auto_refit).wait()
        for _ in range(3):
            x = client.suggest(name, acquisition="variance", count=5).x
            client.observe(name, x, [np.sin(5 * point["t"]) for point in x])
            settled(client, name)
    errors = [np.abs(client.predict(name, X).mean[:, 0] - np.sin(5 * X)).max() for name in names]
    assert errors[0] < 0.05 < errors[1]
    assert [bool(client.model(name)["fidelity"]["warnings"]) for name in names] == [False, True]


def test_the_command_line_closes_the_loop_with_tables(service, sine, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("DISTILL_URL", service.url)

    def run(*arguments):
        status = main(list(map(str, arguments)))
        out, notes = capsys.readouterr()
        assert status == 0, notes
        return list(csv.DictReader(io.StringIO(out)))

    name, table, file = service.add(sine), tmp_path / "day.csv", tmp_path / "m.distill"
    (point,) = run("suggest", name, "--maximize=lift", "--acquisition=mean")
    assert float(point["t"]) == pytest.approx(np.pi / 4, abs=0.02)
    table.write_text(f"T;Lift;sd\n{point['t']};1.0;0.5\n")
    run("observe", name, table, "--noise-std=sd")
    assert service.client.rows(name)["noise_variance"][-1] == [0.25]
    run("redistill", name, "--forget=0")
    assert [int(row["id"]) for row in run("rows", name)] == list(range(1, 21))
    sine.save(file)
    run("observe", file, table, "-o", file)
    assert distill.load(file).rows()["y"][-1] == [1.0]
    table.write_text("t,drag\n1,2\n")
    with pytest.raises(distill.DistillError, match=r"day\.csv: lacks the outputs"):
        service.client.observe(name, table)
