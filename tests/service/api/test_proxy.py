"""Behind a real nginx with the example's configuration: TLS, another port and a path prefix."""

import http.client
import os
import shutil
import socket
import ssl
import subprocess
from urllib.parse import urljoin

import httpx
import pytest

import distill
from tests.service import samples
from tests.service.harness import PATIENCE, ROOT, Process, Service, free_port, missing, until

MAIN = """daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
    access_log off; include site.conf;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t;
    scgi_temp_path t;
}"""


def is_listening(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The public address, and the certificate to trust."""
    nginx = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    if not (nginx and shutil.which("openssl")):
        missing("nginx or openssl", "apt-get install nginx-light openssl")
    folder, port = tmp_path_factory.mktemp("nginx"), free_port()
    names = "-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    files = "-keyout gp.example.org.key -out gp.example.org.crt"
    command = f"openssl req -x509 -newkey rsa:2048 -nodes {names} {files}"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    with Service(data=folder / "data", workers=0, root_path="/gp/") as service:
        text = (ROOT / "examples/nginx.conf").read_text().replace("/etc/ssl", str(folder))
        text = text.replace("127.0.0.1:8000", service.url.removeprefix("http://"))
        (folder / "site.conf").write_text(text.replace("listen 443", f"listen 127.0.0.1:{port}"))
        (folder / "nginx.conf").write_text(MAIN)
        with Process([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"], os.environ):
            until(lambda: is_listening(port))
            yield f"https://127.0.0.1:{port}/gp", str(folder / "gp.example.org.crt")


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
