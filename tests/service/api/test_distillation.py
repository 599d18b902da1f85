import gzip
import json

import numpy as np
import pytest

from tests.service import samples
from tests.service.harness import is_gone, new_name, refused, until
from tests.service.samples import ONE_POINT

TABLE = "run;load;alloy;batch;sag;note\n" + "".join(
    f"{i};{str(i / 4).replace('.', ',')};{'steel' if i % 2 else 'brass'};{i % 3};{i * i};ok\n"
    for i in range(12)
)
ROWS = {"x": [[0.0], [1.0]], "y": [0.0, 1.0]}


def submit(service, **body):
    # As a bare `curl -d` sends it, and with NaN as Python writes it.
    content = json.dumps({"name": new_name(), **body})
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    return service.http.post("/distill", content=content, headers=form)


def upload(service, content, filename="data.csv", headers=None, **form):
    form = {"name": new_name(), **form}
    return service.http.post(
        "/distill", files={"file": (filename, content)}, data=form, headers=headers
    )


def test_a_spec_is_served_then_replaced_and_a_failed_job_changes_nothing(service):
    accepted = submit(service, gp=ONE_POINT)
    assert accepted.status_code == 202
    name = accepted.json()["name"]
    job = service.http.get(accepted.headers["Location"], params={"wait": 100}).json()
    assert (job["state"], job["progress"], job["version"], job["error"]) == (
        "succeeded",
        1,
        1,
        None,
    )

    def predict():
        return service.http.get(f"/predict?model={name}&x=0&x=1&x=10").json()

    np.testing.assert_allclose(predict()["mean"], [[0.8], [0.485225], [0]], atol=1e-6)
    np.testing.assert_allclose(predict()["variance"], [[0.2], [0.705696], [1]], atol=1e-6)

    again = upload(service, json.dumps({**ONE_POINT, "y": [2.0]}), "gp.json", name=name)
    assert service.finished(again.json()["id"])["version"] == predict()["version"] == 2
    assert predict()["mean"][0][0] == pytest.approx(1.6)

    wrong = {**ONE_POINT, "check": {"x": [[0.0]], "mean": [0.5], "variance": [0.2]}}
    job = service.finished(submit(service, name=name, gp=wrong).json()["id"])
    assert (job["state"], job["code"], job["version"]) == ("failed", "check_failed", None)
    assert "mean" in job["error"]
    assert predict()["version"] == 2


def test_an_upload_is_read_in_its_encoding(service):
    table = TABLE.replace("load", "siła").encode("cp1250")
    spec = json.dumps({**ONE_POINT, "input_names": ["siła"]}, ensure_ascii=False).encode("cp1250")
    options = json.dumps({"kernel": "rbf", "effort": "fast"})
    choices = {"target": "sag", "ignore": ["run", "note", "alloy", "batch"], "options": options}
    for content, form in ((table, choices), (spec, {})):
        job = service.finished(upload(service, content, encoding="cp1250", **form).json()["id"])
        assert service.client.model(job["name"])["inputs"] == ["siła"]
        assert not any("UTF-8" in warning for warning in job["warnings"])
    refused(upload(service, table, encoding="cp12500"), 422, "invalid_input", "encoding")
    both = upload(service, spec, encoding="cp1250", decimal=",")
    refused(both, 422, "invalid_input", "decimal: only for a table")


def test_an_upload_is_read_as_its_form_says(service):
    content = TABLE + "12;;steel;0;3;ok\n"
    options = json.dumps({"kernel": "rbf", "effort": "fast"})
    form = {"target": "SAG", "ignore": ["run", "note"], "categorical": "batch", "sheet": ""}
    form["encoding"] = ""
    accepted = upload(
        service, content, bounds='{"load": [0, 5]}', options=options, activate="false", **form
    ).json()
    assert any("dropped 1 of 13" in warning for warning in accepted["warnings"])
    job = service.finished(accepted["id"])
    assert job["state"] == "succeeded"
    assert sum("dropped 1 of 13" in warning for warning in job["warnings"]) == 1
    model = service.client.model(job["name"])
    assert (model["inputs"], model["outputs"]) == (["load", "alloy", "batch"], ["sag"])
    assert model["categories"] == {"alloy": ["brass", "steel"], "batch": [0, 1, 2]}
    assert model["bounds"] == [[0, 5], None, None]
    assert (model["serving"], model["versions"]) == (None, [1])


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ({}, "invalid_input", ["exactly one", "neither"]),
        ({"gp": ONE_POINT, "dataset": ROWS}, "invalid_input", ["exactly one", "both"]),
        ({"gp": ONE_POINT, "bound": []}, "invalid_input", ["'bound'", "did you mean 'bounds'"]),
        ({"gp": ONE_POINT, "name": "../m"}, "invalid_input", ["name", "letters"]),
        ({"gp": ONE_POINT, "name": "m\n"}, "invalid_input", ["name", "letters"]),
        ({"gp": ONE_POINT, "bounds": [[2, 1]]}, "invalid_input", ["bounds", "above"]),
        ({"gp": ONE_POINT, "activate": "no"}, "invalid_input", ["activate"]),
        ({"gp": ONE_POINT, "options": {"efort": "fast"}}, "invalid_input", ["options", "'efort'"]),
        ({"gp": ONE_POINT, "options": {"method": "paper_fkl"}}, "invalid_input", ["method", "fkl"]),
        ({"gp": {**ONE_POINT, "kernel": {"type": "rfb"}}}, "invalid_input", ["kernel", "'rfb'"]),
        ({"gp": {"kernel": {"type": "rbf"}}}, "missing_data", ["x and y"]),
        ({"dataset": {**ROWS, "x": [[0, 1], [2]]}}, "invalid_input", ["x[1]", "ragged"]),
        ({"dataset": {**ROWS, "y": [0, np.nan]}}, "invalid_input", ["y[1]", "NaN"]),
        ({"dataset": {**ROWS, "y": [0]}}, "invalid_input", ["y", "1 rows"]),
        ({"dataset": {"x": [[0]]}}, "invalid_input", ["dataset.y", "required"]),
        ({"dataset": {**ROWS, "dates": ["when"]}}, "invalid_input", ["dates", "'when'"]),
        ({"dataset": ROWS, "options": {"kernel": "rfb"}}, "invalid_input", ["kernel", "'rfb'"]),
    ],
)
def test_what_cannot_work_is_refused_at_submission(service, body, code, words):
    before = service.client.jobs()
    refused(submit(service, **body), 422, code, *words)
    assert len(service.client.jobs()) == len(before)


@pytest.mark.parametrize(
    ("content", "form", "status", "words"),
    [
        (TABLE, {"target": "sog"}, 422, ["target", "'sog'"]),
        (TABLE, {"targets": "sag"}, 422, ["'targets'"]),
        (TABLE, {"name": ["a", "b"]}, 422, ["'name'", "more than once"]),
        (TABLE, {"name": ""}, 422, ["name", "required"]),
        (TABLE, {"options": "{effort"}, 400, ["options", "JSON"]),
        ("", {}, 422, ["data.csv"]),
        (json.dumps(ONE_POINT), {"target": "y"}, 422, ["target", "GP spec"]),
    ],
    ids=range(7),
)
def test_a_bad_upload_is_refused_at_submission(service, content, form, status, words):
    response = upload(service, content, **form)
    refused(response, status, "invalid_input" if status == 422 else "malformed_json", *words)


def test_a_form_needs_an_attached_file(service):
    response = service.http.post("/distill", files={"name": (None, "m"), "file": (None, "a.csv")})
    refused(response, 422, "invalid_input", "file=@")
    broken = {"Content-Type": "multipart/form-data; boundary=b"}
    refused(service.http.post("/distill", content=b"?", headers=broken), 400, "malformed_request")


def test_cancelling_stops_the_training_and_publishes_nothing(service):
    job = service.client.distill(samples.TWO_OUTPUTS, name=new_name(), **samples.ENDLESS)
    running = until(lambda: (now := service.client.job(job.id)).progress > 0 and now)
    assert running.state == "running"
    assert running.stage not in ("queued", "starting")
    children = service.descendants("service.jobs.tasks")
    assert job.cancel().state == "cancelled"
    until(lambda: any(map(is_gone, children)))
    refused(service.http.get(f"/models/{job.name}"), 404, "unknown_model")


def test_a_large_upload_is_checked_and_stored(service):
    rows = np.random.default_rng(0).normal(size=(120_000, 2)).tolist()
    content = "a,b\n" + "".join(f"{a},{b}\n" for a, b in rows)
    assert len(content) > 4 * 2**20
    refused(upload(service, content, target="c"), 422, "invalid_input", "target", "'c'")
    job = upload(service, gzip.compress(content.encode()), "data.csv.gz").json()
    assert service.http.delete(f"/jobs/{job['id']}").json()["state"] == "cancelled"
    refused(service.http.get(f"/jobs/{job['id']}/upload"), 404, "no_upload", "KEEP_UPLOADS")


def test_an_upload_is_kept_when_a_setting_says_so(guarded):
    job = guarded.client.cancel(upload(guarded, TABLE, target="sag").json()["id"])
    assert guarded.http.get(f"/jobs/{job.id}/upload").text == TABLE


def test_a_key_makes_one_job_of_a_repeated_request(guarded):
    key, form = {"Idempotency-Key": new_name()}, {"name": new_name(), "target": "sag"}
    first, second = (upload(guarded, TABLE, headers=key, **form) for _ in range(2))
    assert (first.status_code, second.status_code) == (202, 202)
    assert first.headers["Location"] == second.headers["Location"]
    refused(upload(guarded, TABLE + "\n", headers=key, **form), 409, "idempotency_conflict")
    refused(upload(guarded, TABLE, headers=key, ignore="run", **form), 409, "idempotency_conflict")
    (job,) = guarded.client.jobs(name=form["name"])
    job.cancel()


def test_a_full_queue_says_when_to_come_back_and_jobs_are_paged(guarded):
    name = new_name()
    ids = [submit(guarded, name=name, gp=ONE_POINT).json()["id"] for _ in range(5)]
    response = submit(guarded, gp=ONE_POINT)
    refused(response, 429, "queue_full")
    assert int(response.headers["Retry-After"]) > 0

    page = guarded.http.get("/jobs", params={"name": name, "limit": 3}).json()
    rest = guarded.http.get("/jobs", params={"name": name, "after": page["next"]}).json()
    assert [job["id"] for job in page["jobs"] + rest["jobs"]] == ids[::-1]
    assert rest["next"] is None

    waiting = guarded.http.get(f"/jobs/{ids[0]}", params={"wait": 0.2}).json()
    assert waiting["state"] == "queued"
    assert "no worker" in waiting["warnings"][0]
    for job_id in [*ids, ids[0]]:
        assert guarded.client.cancel(job_id).state == "cancelled"
    assert guarded.client.jobs(name=name, state="queued") == []


@pytest.mark.parametrize("job_id", ["0" * 32, "%00", "x"])
def test_an_unknown_job(service, job_id):
    refused(service.http.get(f"/jobs/{job_id}"), 404, "unknown_job")
    refused(service.http.delete(f"/jobs/{job_id}"), 404, "unknown_job")
