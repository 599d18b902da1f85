"""The routes and the numbers behind the page."""

import json
import re
import subprocess
import sys

import httpx
import numpy as np
import pytest
from scipy import stats

import distill
from distill.hosting.plots import plots
from service.page.assets import BY_PATH
from tests.service import samples
from tests.service.harness import environment, refused

TABLE = b"id,day,alloy,var,sag\n1,2024-01-01,a,0.1,1\n2,2024-01-03,b,0.2,3\n3,2024-01-04,a,0.1,\n"


def columns(service, content, **fields):
    return service.http.post("/page/columns", files={"file": ("f", content)}, data=fields)


def line(answer, i):
    x = np.tile(answer["through"], (len(answer["slices"][i]["x"]), 1))
    x[:, i] = answer["slices"][i]["x"]
    return x


def test_only_the_pages_own_files_need_no_token(guarded):
    name = guarded.add(samples.one_point())
    with httpx.Client(base_url=guarded.url) as stranger:
        for path in BY_PATH:
            response = stranger.get(path)
            policy = response.headers["Content-Security-Policy"]
            assert response.status_code == 200 and "default-src 'none'" in policy
            assert not re.search(r"unsafe|http|\*", policy)
        refused(stranger.get("/", headers={"Host": "elsewhere.example"}), 403, "foreign_host")
        refused(stranger.get("/page/static/none.js"), 401, "unauthorized")
        refused(stranger.post("/page/columns"), 401, "unauthorized")
        predictor = {"Authorization": "Bearer the-token-that-only-predicts"}
        for end in ("", f"/{name}", f"/{name}/plots", f"/{name}/report"):
            path = f"/page/models{end}"
            refused(stranger.get(path), 401, "unauthorized")
            refused(stranger.get(path, headers=predictor), 403, "predict_only")
            refused(guarded.http.get(path, params={"colour": 1}), 422, "invalid_input", "colour")
    refused(guarded.http.get("/page/static/none.js"), 404, "not_found")
    refused(columns(guarded, b"1," * 200_000), 413, "too_large")
    assert not any("/page" in path for path in guarded.http.get("/openapi.json").json()["paths"])


def test_columns_are_told_in_the_files_encoding(service):
    spec = json.dumps({**samples.ONE_POINT, "input_names": ["siła"]}, ensure_ascii=False)
    table = "siła,y\n0.5,1\n1.5,3\n"
    cases = ((table, "", "si³a"), (table, "cp1250", "siła"), (spec, "cp1250", "siła"))
    for text, encoding, name in cases:
        answer = columns(service, text.encode("cp1250"), encoding=encoding).json()
        assert (answer["columns"][0]["name"], answer["columns"][0]["role"]) == (name, "input")


def test_columns_are_told_as_a_job_would_read_them(service):
    answer = columns(service, TABLE, noise_variance="var").json()
    roles = [column["role"] for column in answer["columns"]]
    assert roles == ["ignore", "input", "categorical", "noise_variance", "target"]
    assert answer["rows"] == 2 and any("dropped 1 of 3" in text for text in answer["warnings"])
    day, sag = answer["columns"][1], answer["columns"][4]
    assert day["date"] and day["range"] == [19723, 19725]
    assert sag["examples"] == ["1", "3", ""]

    mendable = columns(service, TABLE, target="alloy").json()
    assert "holds text" in mendable["error"] and len(mendable["columns"]) == 5
    for document in (samples.TWO_OUTPUTS, {"x": [[0], [1]], "y": [2, 3]}):
        assert columns(service, json.dumps(document).encode()).json()["fixed"]

    refused(columns(service, b""), 422, "invalid_input", "no rows")
    refused(columns(service, TABLE, colour="red"), 422, "invalid_input", "colour")
    refused(columns(service, b'{"kernel": {"type": "rbf"}}'), 422, "missing_data")
    refused(service.http.post("/page/columns", content=TABLE), 422, "invalid_input", "form")


def std_of(band):
    return np.subtract(band["high"], band["low"]) / (2 * stats.norm.ppf(0.975))


def test_the_plots_teacher_is_the_exact_gp_with_its_observations(service):
    name, x = service.add(samples.two_outputs()), samples.points(2)
    service.client.observe(name, x, [[1, 9], [0, 12]])
    rows = np.vstack([samples.X, x]), np.vstack([samples.Y, [[1, 9], [0, 12]]])
    for query, known in (({}, rows), ({"version": 1, "through": "[0, 0.5, 0]"}, ())):
        answer = service.http.get(
            f"/page/models/{name}/plots", params={"output": 1, **query}
        ).json()
        assert query or answer["through"] in rows[0].tolist()
        assert not query or answer["through"] == [0, 0.5, 0]
        for i, drawn in enumerate(answer["slices"]):
            mean, covariance = samples.exact(line(answer, i), *known)
            assert (drawn["x"][0], drawn["x"][-1]) == (-1, 1)
            np.testing.assert_allclose(drawn["teacher"]["median"], mean[:, 1], atol=1e-8)
            np.testing.assert_allclose(std_of(drawn["teacher"]), np.diag(covariance) ** 0.5, 1e-6)


def test_the_plots_student_is_the_one_that_serves():
    model = samples.unfaithful()
    answer = json.loads(plots(model.to_bytes(), 0))
    drawn, served = answer["slices"][0], model.predict(line(answer, 0))
    np.testing.assert_allclose(drawn["student"]["median"], served.mean[:, 0], atol=1e-5)
    np.testing.assert_allclose(std_of(drawn["student"]), served.std[:, 0], atol=1e-5)
    assert not np.allclose(std_of(drawn["student"]), std_of(drawn["teacher"]), rtol=0.1)
    row = samples.X.tolist().index(answer["through"])
    marked = [pair for pair in zip(drawn["x"], drawn["measured"], strict=True) if pair[1]]
    assert marked == [(samples.X[row, 0], samples.Y[row, 0])]


def test_a_variational_teacher_is_plotted():
    inducing = {"x": [[0.0]], "mean": [2.0], "covariance": [[0.25]], "whitened": True}
    spec = {"kernel": {"type": "rbf"}, "noise_variance": 0.25, "inducing": inducing}
    model = samples.quietly(distill.train, spec, bounds=[-3, 3]).observe([0.0], [1.0])
    drawn = json.loads(plots(model.to_bytes(), 0))["slices"][0]
    similarity = np.exp(-np.square(drawn["x"]) / 2)
    np.testing.assert_allclose(drawn["teacher"]["median"], 1.5 * similarity, atol=1e-5)


def test_the_plots_teacher_leaves_out_what_robust_did():
    wild = samples.two_outputs().observe(samples.X[0] + 0.01, [500, samples.Y[0, 1]])
    answer = json.loads(plots(samples.quietly(wild.redistill, robust=True).to_bytes(), 0))
    mean, _ = samples.exact(line(answer, 0))
    np.testing.assert_allclose(answer["slices"][0]["teacher"]["median"], mean[:, 0], atol=1e-8)


def test_a_varying_noise_is_plotted_as_it_is_predicted():
    x = np.linspace(0, 1, 80)
    data = distill.Dataset(x, np.sin(4 * x) + np.random.default_rng(0).normal(0, 0.01 + x**2 / 2))
    model = samples.quietly(distill.train, data, kernel="rbf")
    drawn = json.loads(plots(model.to_bytes(), 0))["slices"][0]
    expected = model.predict(drawn["x"]).quantile(0.975, noisy=True)[:, 0]
    np.testing.assert_allclose(drawn["noisy"]["high"], expected, atol=1e-4)


def test_a_teacher_that_is_too_large_is_not_factorised():
    answer = json.loads(plots(samples.two_outputs().to_bytes(), 0, most_rows=11))
    assert "slices" not in answer and "12 is over the limit of 11" in answer["error"]


@pytest.mark.parametrize(
    ("query", "status", "code"),
    [
        ({"output": 2}, 422, "invalid_input"),
        ({"version": 9}, 404, "unknown_version"),
        ({"through": "[1, 2]"}, 422, "invalid_input"),
        ({"through": "[1, 2, NaN]"}, 422, "invalid_input"),
        ({"through": "[[1, 2, 3], [1, 2, 3]]"}, 422, "invalid_input"),
        ({"through": "1,2,3"}, 400, "malformed_json"),
    ],
)
def test_bad_requests_for_plots(service, two_outputs, query, status, code):
    refused(service.http.get(f"/page/models/{two_outputs}/plots", params=query), status, code)


def test_a_deleted_model_leaves_no_plots_behind(service):
    name = service.add(samples.one_point())
    assert "slices" in service.http.get(f"/page/models/{name}/plots").json()
    service.client.delete(name)
    refused(service.http.get(f"/page/models/{name}/plots"), 404, "unknown_model")


def test_the_api_loads_no_plots_and_the_plots_no_torch():
    code = (
        "import sys, service.api.app\n"
        "assert not {'pandas', 'distill.hosting.plots'} & sys.modules.keys()\n"
        "import distill.hosting.plots\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], env=environment(), check=True)
