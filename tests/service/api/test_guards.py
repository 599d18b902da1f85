"""What holds on every route: access, limits and the shape of errors."""

import gzip
import http.client
import json
import re
import zlib

import httpx
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

import distill
from tests.service import samples
from tests.service.harness import refused

PROBES = {"/health", "/ready", "/v2/health/live", "/v2/health/ready"}


def routes(service):
    for path, operations in service.http.get("/openapi.json").json()["paths"].items():
        for method in operations:
            yield method, re.sub(r"\{\w+\}", "1", path)


def metrics(service):
    families = text_string_to_metric_families(service.http.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def test_all_but_the_probes_need_the_token(guarded):
    with httpx.Client(base_url=guarded.url) as stranger:
        for method, path in [*routes(guarded), ("get", "/docs"), ("get", "/none")]:
            response = stranger.request(method, path)
            if path in PROBES:
                assert response.status_code == 200
            else:
                refused(response, 401, "unauthorized")
                assert response.headers["WWW-Authenticate"] == "Bearer"
        assert stranger.head("/ready").status_code == 200
        for wrong in (b"Bearer", b"Bearer \xe9", b"Basic " + guarded.token.encode()):
            refused(stranger.get("/models", headers={"Authorization": wrong}), 401, "unauthorized")
    assert guarded.token not in guarded.log


def test_a_warm_model_needs_the_token_too_and_is_counted(guarded):
    path = f"/predict?model={guarded.add(samples.one_point())}&x=0"
    before = metrics(guarded)
    assert len({guarded.http.get(path).text for _ in range(5)}) == 1
    refused(guarded.http.get(path, headers={"Authorization": "Bearer other"}), 401, "unauthorized")
    refused(guarded.http.get(path, headers={"Host": "elsewhere.example"}), 403, "foreign_host")
    after = metrics(guarded)
    for key in (
        ("distill_points_total",),
        ("distill_request_seconds_count", "GET", "/predict", "200"),
    ):
        assert after[key] - before.get(key, 0) == 5


def test_the_second_token_may_only_predict(guarded):
    token, name = "the-token-that-only-predicts", guarded.add(samples.alloys())
    for method, path in routes(guarded):
        response = guarded.http.request(method, path, headers={"Authorization": f"Bearer {token}"})
        if path in {"/predict", "/sample", "/suggest", *PROBES} or path.startswith("/v2"):
            assert response.status_code not in (401, 403)
        else:
            refused(response, 403, "predict_only")
    with distill.Client(guarded.url, token) as client:
        frame = pd.DataFrame({"alloy": ["brass"], "note": ["extra"], "load": [1.0]})
        assert client.predict(name, frame).mean == samples.alloys().predict([1, "brass"]).mean
    assert token not in guarded.log


def test_the_log_is_json_with_the_jobs_id(guarded):
    job = guarded.client.distill(samples.ONE_POINT, name="logged").cancel()
    guarded.await_log(job.id)
    lines = [json.loads(line) for line in guarded.log.splitlines()]
    (line,) = (line for line in lines if line.get("job") == job.id)
    assert (line["model"], line["level"], line["message"]) == (
        "logged",
        "info",
        "queued to distill",
    )


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Origin": "https://elsewhere.example"}, "foreign_origin"),
        ({"Origin": "null"}, "foreign_origin"),
        ({"Origin": "http://127.0.0.1:1"}, "foreign_origin"),
        ({"Origin": "https://lab.example"}, None),
        ({"Host": "localhost:80", "Origin": "http://localhost:80"}, None),
        ({"Host": "elsewhere.example", "Origin": "http://elsewhere.example"}, "foreign_host"),
        ({"Host": "localhost.elsewhere.example"}, "foreign_host"),
        ({"Host": "API:8000"}, None),
        ({"Host": "[::1]:8000"}, None),
    ],
)
def test_foreign_origins_and_hosts(guarded, headers, code):
    response = guarded.http.get("/models", headers=headers)
    if code is None:
        assert response.status_code == 200
    else:
        refused(response, 403, code)


def test_every_route_of_our_own_refuses_an_unknown_query_parameter(guarded):
    for method, path in routes(guarded):
        response = guarded.http.request(method, path, params={"colour": "red"})
        if path.startswith("/v2"):
            assert "colour" not in response.text
        else:
            refused(response, 422, "invalid_input", "'colour'")


def test_unknown_routes_have_the_same_shape_of_error(service):
    refused(service.http.get("/nothing"), 404, "not_found", "/nothing")
    refused(service.http.put("/predict"), 405, "method_not_allowed")
    refused(service.http.get("/jobs?limit=0"), 422, "invalid_input", "limit")
    refused(service.http.get("/jobs?limit=1&limit=2"), 422, "invalid_input", "more than once")
    assert "swagger" in service.http.get("/docs").text


@pytest.mark.parametrize("route", ["/predict", "/distill", "/observe", "/sample"])
def test_a_body_must_be_a_json_object(service, route):
    for content in (b"model=m&x=1", b'{"model": "\xff"}', b'{"model": "\\ud800"}'):
        refused(service.http.post(route, content=content), 400, "malformed_json")
    refused(service.http.post(route, content=b"[" * 100_000), 400, "malformed_request", "deeply")
    refused(service.http.post(route, content=b"[1]"), 422, "invalid_input", "object")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_from_windows_tools(service, two_outputs, encoding):
    content = json.dumps({"model": two_outputs, "x": [0, 0, 0]}).encode(encoding)
    assert service.http.post("/predict", content=content).status_code == 200


@pytest.mark.parametrize("route", ["/predict", "/distill", "/models/m/file", "/v2/models/m/infer"])
@pytest.mark.parametrize("header", [("Content-Length", 10**12), ("Transfer-Encoding", "chunked")])
def test_a_large_body_is_refused_before_its_end(guarded, route, header):
    connection = http.client.HTTPConnection(guarded.url.removeprefix("http://"), timeout=60)
    try:
        connection.putrequest("POST", route)
        connection.putheader("Authorization", f"Bearer {guarded.token}")
        connection.putheader(*header)
        connection.endheaders()
        if "chunked" in header:
            connection.send(b"%x\r\n%s\r\n" % (200_001, b" " * 200_001))
        response = connection.getresponse()
        assert (response.status, json.load(response)["code"]) == (413, "too_large")
    finally:
        connection.close()


def test_a_compressed_body_is_limited_by_what_it_unpacks_to(guarded):
    def send(content, encoding="gzip"):
        return guarded.http.post(
            "/predict", content=content, headers={"Content-Encoding": encoding}
        )

    refused(send(gzip.compress(b" " * 20_000_000)), 413, "too_large", "DISTILL_MAX_BODY_BYTES")
    refused(
        send(gzip.compress(b'{"model": "none",') + gzip.compress(b'"x": 1}')), 404, "unknown_model"
    )
    refused(send(zlib.compress(b"{}")[:-1], "deflate"), 400, "malformed_request", "cut short")
    refused(send(b"plain"), 400, "malformed_request", "gzip")
    refused(send(b"{}", "br"), 400, "unsupported_encoding")


def test_a_large_file_or_answer_is_refused(guarded):
    form = guarded.http.post("/distill", files={"file": b"1,2\n" * 60_000}, data={"name": "m"})
    refused(form, 413, "too_large", "DISTILL_MAX_UPLOAD_BYTES")
    body = {"model": guarded.add(samples.one_point()), "x": [0] * 40}
    assert guarded.http.post("/predict", json=body).status_code == 200
    refused(
        guarded.http.post("/predict", json={**body, "covariance": True}), 413, "too_large", "answer"
    )
    refused(guarded.http.post("/sample", json={**body, "count": 26}), 413, "too_large", "answer")


def test_metrics_count_requests_points_and_jobs(guarded):
    service, two_outputs = guarded, guarded.add(samples.two_outputs())

    service.client.model(two_outputs)
    before = metrics(service)
    service.client.predict(two_outputs, [[0, 0, 0], [9, 0, 0], [1, 1, 1]])
    service.client.model(two_outputs)
    service.client.distill(samples.ONE_POINT, name="counted").cancel()
    after = metrics(service)
    for key, change in {
        ("distill_points_total",): 3,
        ("distill_jobs_ended_total", "cancelled"): 1,
        ("distill_points_out_of_domain_total",): 1,
        ("distill_request_seconds_count", "GET", "/models/{name}", "200"): 1,
    }.items():
        assert after[key] - before[key] == change
    assert after["distill_jobs", "queued"] == len(service.client.jobs(state="queued"))
    assert after[("distill_database_up",)] == 1
