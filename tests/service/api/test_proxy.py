"""Behind a real nginx with the example's configuration: TLS, another port and a path prefix."""

import http.client
import ssl
from urllib.parse import urljoin

import httpx
import pytest

import distill
from tests.service import samples
from tests.service.harness import PATIENCE
from tests.service.proxy import behind_nginx


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with behind_nginx(tmp_path_factory.mktemp("nginx"), workers=0) as site:
        yield site


@pytest.fixture
def outside(site):
    trust = ssl.create_default_context(cafile=site[1])
    with httpx.Client(base_url=site[0], verify=trust, timeout=PATIENCE) as client:
        yield client


def test_every_address_that_the_service_gives_leads_back_through_the_proxy(site, outside):
    origin = {"Origin": site[0].removesuffix("/gp")}
    job = outside.post("/distill", json={"name": "m", "gp": samples.ONE_POINT}, headers=origin)
    model = outside.post("/models/m/file", content=samples.one_point().to_bytes())
    redirect = outside.get("/models/?limit=1")
    assert [r.status_code for r in (job, model, redirect)] == [202, 201, 307]
    for response, path in (
        (job, f"/jobs/{job.json()['id']}"),
        (model, "/models/m?version=1"),
        (redirect, "/models?limit=1"),
    ):
        target = urljoin(str(response.url), response.headers["Location"])
        assert target == site[0] + path
        assert outside.get(target).status_code == 200
    assert "'/gp/openapi.json'" in outside.get("/docs").text
    assert outside.get("/openapi.json").json()["servers"] == [{"url": "/gp"}]
    assert outside.get("/page/static/app.js").status_code == 200
    assert outside.put("/predict").headers["Allow"] == "GET, HEAD, POST"


def test_the_client_sends_more_than_nginx_would_take_by_default(site, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", site[1])
    with distill.Client(site[0], "") as client:
        client.upload(samples.one_point(), "large")
        assert client.predict("large", [1e-9 / 3] * 60_000).mean == pytest.approx(0.8)


def test_a_body_over_the_limit_gets_the_usual_shape_of_error(site):
    trust = ssl.create_default_context(cafile=site[1])
    connection = http.client.HTTPSConnection("127.0.0.1", httpx.URL(site[0]).port, context=trust)
    try:
        connection.request("POST", "/gp/distill", headers={"Content-Length": str(2**29 + 1)})
        response = connection.getresponse()
        assert response.status == 413
        assert httpx.Response(413, content=response.read()).json()["code"] == "too_large"
    finally:
        connection.close()
