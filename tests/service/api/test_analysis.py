"""Uncertain inputs, paired draws, Sobol indices and the FMU are the same served as in Python."""

import csv
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import distill
from distill.client.documents import distribution_document
from distill.hosting import distributions
from service.cli import main
from service.serving.scanning import scan_body
from tests.service import samples
from tests.service.harness import refused

COVARIANCE = np.array([[0.04, 0.01, 0], [0.01, 0.02, 0], [0, 0, 0]])


def assert_same(served, local):
    for field in ("mean", "variance", "noise_variance", "in_domain"):
        assert_allclose(getattr(served, field), getattr(local, field), rtol=1e-6, err_msg=field)


def test_gaussian_inputs(service, two_outputs):
    client, model, x = service.client, samples.two_outputs(), samples.points(3)
    labelled = pd.DataFrame(COVARIANCE[1::-1, 1::-1], ["b", "a"], ["b", "a"])
    local = model.predict(x, input_covariance=COVARIANCE)
    for given in (COVARIANCE, [COVARIANCE] * 3, labelled):
        assert_same(served := client.predict(two_outputs, x, input_covariance=given), local)
    with pytest.raises(distill.DistillError, match="not Gaussian"):
        served.quantile(0.9)
    query = {"model": two_outputs, "x": ",".join(map(str, x[0]))}
    query["input_covariance"] = json.dumps(COVARIANCE.tolist())
    assert_allclose(service.http.get("/predict", params=query).json()["mean"], local.mean[:1])
    body = {"model": two_outputs, "x": [0, 0, 0], "input_covariance": (-COVARIANCE).tolist()}
    refused(service.http.post("/predict", json=body), 422, "invalid_input", "semi-definite")


def test_gaussian_inputs_with_levels_and_batches(service):
    model, x = samples.alloys(), [[[0.5, "brass"]], [[1.5, "steel"]]]
    given = {"input_covariance": [[0.1, 0], [0, 0]]}
    assert_same(service.client.predict(service.add(model), x, **given), model.predict(x, **given))


def test_covariances_are_not_counted_as_points_wherever_a_body_is_cut():
    body = json.dumps({"model": "m", "x": [[0]] * 2, "input_covariance": [[[1]]] * 2}).encode()
    assert not any(scan_body("json", [body[:i], body[i:]], {}) for i in range(len(body)))


def test_paired_draws_are_sized_by_their_points_alone(guarded):
    model, x = samples.two_outputs(), samples.points(40)
    name = guarded.add(model)
    served = guarded.client.sample(name, x, seed=3, paired=True)
    assert_allclose(served, model.sample(x, seed=3, paired=True))
    body = {"model": name, "x": samples.points(501).tolist(), "paired": True}
    refused(guarded.http.post("/sample", json=body), 413, "too_large", "1,002")


def test_sobol_indices_over_http_and_on_the_command_line(service, two_outputs, capsys):
    given = {"a": stats.norm(0.2, scale=0.1), "b": stats.beta(2, 3, -1, 2)}
    local = samples.two_outputs().sensitivity(distributions=given, seed=1)
    served = service.client.sensitivity(two_outputs, distributions=given, seed=1)
    assert served.keys() == local.keys()
    for name, values in local.items():
        assert_allclose(served[name], values, atol=1e-6)
    as_json = json.dumps({name: distribution_document(one, name) for name, one in given.items()})
    flags = ["--url", service.url, "--seed", "1", "--distributions", as_json]
    assert main(["sensitivity", two_outputs, *flags]) == 0
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert (rows[3]["output"], rows[3]["input"]) == ("'=drag", "a")
    high = [float(row["total_high"]) for row in rows]
    assert_allclose(high, local["total_interval"][..., 1].ravel(), atol=1e-6)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("norm(0, 1)", "expected an object"),
        ({"type": "describe"}, "unknown type"),
        ({"type": "norm", "mean": 1}, "unknown parameter"),
        ({"type": "norm", "loc": [1, 2]}, "loc"),
        ({"type": "beta", "a": 1}, "b: is required"),
        ({"type": "norm", "scale": -1}, "not finite"),
        ({"type": "randint", "low": 1e300, "high": 0.5}, "not finite"),
    ],
)
def test_a_faulty_distribution_is_named(service, two_outputs, given, words):
    body = {"model": two_outputs, "distributions": {"a": given}}
    refused(service.http.post("/sensitivity", json=body), 422, "invalid_input", "['a']", words)


@pytest.mark.parametrize("name", distributions._SHAPES)
def test_each_listed_distribution_survives_the_journey_as_json(name):
    shapes = [0.25, 0.75] if name != "randint" else [1, 9]
    frozen = (family := getattr(stats, name))(*shapes[: family.numargs], 2)
    document = json.loads(json.dumps({"a": distribution_document(frozen, "a")}))
    back = distributions.parse_distributions(document)["a"]
    assert back.ppf([0.1, 0.8]).tolist() == frozen.ppf([0.1, 0.8]).tolist()


def test_a_distribution_that_only_has_a_listed_name_is_not_sent():
    histogram = stats.rv_histogram(([1], [0, 1]), name="norm")
    with pytest.raises(distill.DistillError, match="SciPy's own"):
        distribution_document(histogram(), "a")


def test_the_service_gives_an_fmu_of_sources_and_compiles_nothing(service, two_outputs):
    with zipfile.ZipFile(io.BytesIO(service.client.download_fmu(two_outputs))) as archive:
        assert {name.split("/")[0] for name in archive.namelist()} == {
            "modelDescription.xml",
            "sources",
        }
    response = service.http.get(f"/models/{two_outputs}/fmu", params={"binaries": "win64"})
    refused(response, 422, "invalid_input", "compiles nothing")
