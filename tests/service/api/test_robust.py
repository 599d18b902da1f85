"""Outliers, varying noise, and bounded and pass/fail outputs, through the real server."""

import json

import numpy as np
from numpy.testing import assert_allclose

import distill
from tests.service import samples
from tests.service.harness import new_name


def test_a_job_names_the_lines_of_an_uploads_outliers(service):
    x = np.linspace(0, 6, 60)
    y = np.sin(x) + 0.05 * np.random.default_rng(0).standard_normal(60)
    y[[10, 30]] += 4
    content = "load,sag\n0.5,\n" + "".join(f"{a},{b}\n" for a, b in zip(x, y, strict=True))
    form = {"name": new_name(), "options": json.dumps({"kernel": "rbf"})}
    accepted = service.http.post("/distill", files={"file": ("a.csv", content)}, data=form)
    job = service.finished(accepted.json()["id"])
    assert "output 'sag': left out as outlying: 2 rows (lines 13, 33)" in job["warnings"][1]
    found = service.client.model(job["name"])["fidelity"]["outputs"][0]["teacher"]["outliers"]
    assert found == {
        "count": 2,
        "unit": "line",
        "rows": [13, 33],
        "ids": [10, 30],
        "observations": [],
    }
    mean = service.client.predict(job["name"], x[[10, 30]]).mean[:, 0]
    assert_allclose(mean, np.sin(x[[10, 30]]), atol=0.06)


def test_an_observed_slip_moves_no_answer_until_it_is_confirmed(service):
    x, client = np.linspace(0, 6, 25), service.client
    data = distill.Dataset(x, np.sin(x) + 0.05 * np.random.default_rng(0).standard_normal(25))
    name = service.add(distill.train(data, kernel="rbf", auto_refit=False))
    before = client.predict(name, [1.0]).mean
    observed = samples.quietly(client.observe, name, [1.0], [8.4])
    assert_allclose(client.predict(name, [1.0]).mean, before)
    samples.quietly(client.redistill(name, confirm=observed.ids).wait)
    assert client.predict(name, [1.0]).mean > before + 0.5


def test_a_file_of_every_kind_of_output_answers_as_in_python(service, tmp_path):
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 80)
    uneven = np.sin(4 * x) + rng.normal(0, 0.01 + x**2 / 2)
    share = np.clip(3 * x - 1 + rng.normal(0, 0.05, 80), 0, 1)
    rows = zip(x, uneven, share, np.where(x > 0.6, "Pass", "fail"), strict=True)
    path, outputs = tmp_path / "t.csv", ["uneven", "share", "held"]
    path.write_text("x,uneven,share,held\n" + "".join(",".join(map(str, r)) + "\n" for r in rows))
    given, name, client = {"bounds": {"share": [0, 1]}, "kernel": "rbf"}, new_name(), service.client
    client.distill(path, name, target=outputs, **given).wait()
    kinds = [(one["type"], one["noise"]) for one in client.model(name)["likelihoods"]]
    assert kinds == [("gaussian", "varying"), ("bounded", "constant"), ("bernoulli", "constant")]

    at, y = [0.1, 0.9], [[0.4, 0.0, 0], [0.0, 1.0, 1]]
    local = samples.quietly(distill.train, distill.read_table(path, target=outputs), **given)
    served, expected = client.predict(name, at), local.predict(at)
    assert_allclose(served.noise_variance, expected.noise_variance, rtol=1e-3, atol=1e-9)
    assert_allclose(served.log_likelihood(y), expected.log_likelihood(y), rtol=1e-3, atol=1e-6)
    answer = service.http.get(f"/predict?model={name}&x=0.1&x=0.9&quantile=0.9&noisy=true").json()
    assert_allclose(answer["quantiles"][0], expected.quantile(0.9, noisy=True), rtol=1e-3)


def test_a_blank_log_in_a_form_takes_no_logarithm(service):
    content = "rate,y\n" + "".join(f"{10**u},{(u + 4) ** 2}\n" for u in np.linspace(-6, -1, 30))
    for fields, logs in (({}, ["rate"]), ({"log": ""}, [])):
        form = {"name": new_name(), **fields}
        accepted = service.http.post("/distill", files={"file": ("a.csv", content)}, data=form)
        job = service.finished(accepted.json()["id"])
        assert service.client.model(job["name"])["log"] == logs
