import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.service import samples
from tests.service.harness import Service, refused


def post(service, route="/predict", **body):
    return service.http.post(route, content=json.dumps(body))


def test_get_and_post_give_the_exact_posterior(service, two_outputs):
    x = samples.points(4)
    mean, covariance = samples.exact(x)
    query = {"model": two_outputs, "x": [",".join(map(str, row)) for row in x], "covariance": True}
    answer = service.http.get("/predict", params=query).json()
    assert (answer["model"], answer["version"], answer["in_domain"]) == (two_outputs, 1, [True] * 4)
    assert_allclose(answer["mean"], mean, atol=1e-8, strict=True)
    assert_allclose(answer["covariance"], [covariance] * 2, atol=1e-8, strict=True)
    assert_allclose(np.transpose(answer["variance"]), [np.diag(covariance)] * 2, atol=1e-8)
    assert_allclose(answer["noise_variance"], np.full((4, 2), samples.NOISE), strict=True)
    for spelling in (x.tolist(), [dict(zip("cba", row[::-1], strict=True)) for row in x]):
        assert post(service, model=two_outputs, x=spelling, covariance=True).json() == answer


def test_the_mean_alone_comes_with_no_variance(service, two_outputs):
    x = samples.points(4)
    answer = service.client.predict(two_outputs, x, variance=False, gradient=True)
    assert_allclose(answer.mean, samples.exact(x)[0], atol=1e-8, strict=True)
    assert (answer.variance, answer.variance_gradient) == (None, None)
    assert answer.mean_gradient.shape == (4, 2, 3)
    query = f"/predict?model={two_outputs}&x=0,0,0&variance=false"
    assert service.http.get(query).json()["variance"] is None
    refused(service.http.get(f"{query}&covariance=true"), 422, "invalid_input", "covariance")


def test_the_service_says_which_runtime_answers(service, tmp_path):
    assert service.http.get("/ready").json()["runtime"] == "native"
    with Service(data=tmp_path, runtime="onnxruntime", workers=0) as other:
        assert other.http.get("/ready").json()["runtime"] == "onnxruntime"
        assert other.client.predict(other.add(samples.one_point()), 0).mean == pytest.approx(0.8)


def test_pipelined_requests_are_answered_in_order_whichever_way_each_goes(service):
    name = service.add(samples.one_point())
    service.client.predict(name, 0)

    def get(x, headers="", body=""):
        return f"GET /predict?model={name}&x={x} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n{body}"

    requests = [
        get(0),
        get(1),
        get("0&covariance=true"),
        get(1),
        get("nan"),
        get(0, "Content-Length: 1\r\n", "?"),
        get(0, "Origin: null\r\n"),
        get(1, "Connection: close\r\n"),
    ]
    with socket.create_connection(("127.0.0.1", service.http.base_url.port), 60) as connection:
        connection.sendall("".join(requests).encode())
        text = b"".join(iter(lambda: connection.recv(65536), b"")).decode()
    found = re.findall(r'"mean":\[\[([\d.]+)|"code":"(\w+)"', text)
    assert [round(float(mean), 1) if mean else code for mean, code in found] == [
        0.8,
        0.5,
        0.8,
        0.5,
        "invalid_input",
        0.8,
        "foreign_origin",
        0.5,
    ]


def test_batch_dimensions_come_back(service, two_outputs):
    x = samples.points(6).reshape(2, 3, 3)
    answer = post(service, model=two_outputs, x=x.tolist(), covariance=True, gradient=True).json()
    assert np.shape(answer["mean_gradient"]) == (2, 3, 2, 3)
    assert_allclose(answer["covariance"][1][0], samples.exact(x[1])[1], atol=1e-8)


def test_the_gradient_of_the_variance(service):
    name = service.add(samples.one_point())
    answer = service.http.get(f"/predict?model={name}&x=-1&gradient=true").json()
    assert_allclose(answer["variance_gradient"], [[[-0.588607]]], atol=1e-6)
    assert len(service.http.get(f"/predict?model={name}&x=0,1,1e+1").json()["mean"]) == 3


def test_float64_makes_a_networks_differences_match_its_gradient(service):
    name, step = service.add(samples.network()), 1e-7
    x = samples.points(1) + np.vstack([np.zeros(3), step * np.eye(3)])
    answer = service.client.predict(name, x, gradient=True, precision="float64")
    differences = (answer.mean[1:, 0] - answer.mean[0, 0]) / step
    assert_allclose(answer.mean_gradient[0, 0], differences, atol=1e-5)


def test_levels_are_given_by_name_and_quoted_like_csv(service):
    name = service.add(samples.alloys())
    answer = service.http.get(
        "/predict", params={"model": name, "x": ['2,"iron, cast"', "1,brass"]}
    )
    expected = samples.alloys().predict([[2, "iron, cast"], [1, "brass"]]).mean
    assert_allclose(answer.json()["mean"], expected)
    refused(
        service.http.get(f"/predict?model={name}&x=1,tin"), 422, "unknown_level", "'tin'", "alloy"
    )


def test_outside_the_bounds_is_flagged_or_refused(service, two_outputs):
    x = [[0, 0, 0], [0, 100, 0]]
    assert post(service, model=two_outputs, x=x).json()["in_domain"] == [True, False]
    refused(
        post(service, model=two_outputs, x=x, out_of_domain="error"), 422, "out_of_domain", "x[1]"
    )


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("", ["x", "required"]),
        ("&x=1,2", ["expected 3 inputs", "a, b, c"]),
        ("&x=1,2,3&x=1,2", ["ragged"]),
        ("&x=1,nan,3", ["x[0][1]", "NaN"]),
        ("&x=1,2,inf", ["x[0][2]", "finite"]),
        ("&x=1,two,3", ["'b'", "'two'"]),
        ("&x=1,,3", ["'b'", "number"]),
        ("&x=1,2,3&gradients=1", ["'gradients'", "did you mean 'gradient'"]),
        ("&x=1,2,3&gradient=maybe", ["gradient", "'maybe'"]),
        ("&x=1,2,3&precision=half", ["precision", "float64"]),
        ("&x=1,2,3&model=other", ["'model'", "more than once"]),
        ("&x=1,2,3&version=99999999999999999999", ["version"]),
    ],
)
def test_a_bad_query_is_named(service, two_outputs, query, words):
    refused(service.http.get(f"/predict?model={two_outputs}{query}"), 422, "invalid_input", *words)


def test_unknown_models_and_versions(service, two_outputs):
    refused(post(service, model="absent\0", x=[1]), 404, "unknown_model", "absent")
    refused(post(service, model=two_outputs, version=7, x=[1]), 404, "unknown_version", "7")


def test_others_are_served_during_a_large_call(service, two_outputs):
    x = samples.points(65_536)
    with ThreadPoolExecutor() as pool:
        large = pool.submit(service.client.predict, two_outputs, x)
        meanwhile = 0
        while not large.done():
            assert service.http.get(f"/predict?model={two_outputs}&x=0,0,0").status_code == 200
            meanwhile += 1
    assert meanwhile > 1
    assert_allclose(large.result().mean[-3:], samples.exact(x[-3:])[0], atol=1e-8)


def test_a_helper_answers_large_calls_for_the_right_version_and_may_die(service):
    name, x = service.add(samples.two_outputs()), samples.points(6000)
    newer = samples.two_outputs().observe([0, 0, 0], [5, 5])
    assert_allclose(service.client.predict(name, x).mean, samples.two_outputs().predict(x).mean)
    service.client.observe(name, [0, 0, 0], [5, 5])
    assert_allclose(service.client.predict(name, x).mean, newer.predict(x).mean)
    assert_allclose(
        service.client.predict(name, x[:150], covariance=True, version=1).covariance[0],
        samples.exact(x[:150])[1],
        atol=1e-8,
    )
    refused(post(service, model=name, x=[*x.tolist(), [0, 0]]), 422, "invalid_input", "ragged")
    refused(post(service, model="absent", x=x.tolist()), 404, "unknown_model")
    for helper in service.descendants("service.serving.helper"):
        helper.kill()
    assert service.client.predict(name, x).version == 2


def test_draws_have_the_posteriors_moments_and_stay_the_same_functions(service, two_outputs):
    x = samples.points(3)
    mean, covariance = samples.exact(x)
    draws = service.client.sample(two_outputs, x, count=2000, seed=5)
    scale = np.diag(covariance).max()
    assert_allclose(draws.mean(axis=0), mean, atol=0.1 * scale**0.5)
    assert_allclose(np.cov(draws[..., 0].T), covariance, atol=0.2 * scale)
    few = post(service, "/sample", model=two_outputs, x=x[1].tolist(), count=2, seed=5).json()
    assert_allclose(few["samples"], draws[:2, 1:2], atol=1e-8)
    refused(
        post(service, "/sample", model=two_outputs, x=[0, 0, 0], count=0),
        422,
        "invalid_input",
        "count",
    )


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text("ab\0\ud800é", max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=9,
)


@pytest.fixture(scope="module")
def scratch(service):
    return service.add(samples.alloys())


@given(x=ANY_JSON, y=ANY_JSON)
def test_no_json_fails_the_service(service, two_outputs, scratch, x, y):
    tensor = {"name": "x", "datatype": "FP64", "shape": y, "data": x}
    for response in (
        post(service, model=two_outputs, x=x, covariance=True),
        post(service, "/sample", model=scratch, x=x),
        post(service, "/observe", model=scratch, x=[1, "steel"], y=y, noise_variance=x),
        post(service, "/distill", name="m", dataset={"x": x, "y": y}, bounds=True),
        post(service, f"/v2/models/{two_outputs}/infer", inputs=[tensor]),
    ):
        assert response.status_code in (200, 400, 422), response.text
