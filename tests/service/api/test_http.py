"""HTTP as clients really speak it."""

import http.client
import json
import shutil
import socket
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.service import samples
from tests.service.harness import PATIENCE, missing, refused

JAVA = """
import java.net.URI;
import java.net.http.*;

class Post {
    public static void main(String[] pairs) throws Exception {
        var client = HttpClient.newHttpClient();
        for (int i = 0; i < pairs.length; i += 2) {
            var body = HttpRequest.BodyPublishers.ofString(pairs[i + 1]);
            var request = HttpRequest.newBuilder(URI.create(pairs[i])).POST(body).build();
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
        }
    }
}
"""
UPGRADE = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"


def connect(service):
    connection = socket.create_connection(("127.0.0.1", service.http.base_url.port), PATIENCE)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return connection


def answer_on(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.read()


@pytest.fixture(scope="module")
def name(service):
    return service.add(samples.one_point())


@pytest.mark.parametrize("program", ["curl", "java"])
def test_a_client_that_offers_http_2_keeps_its_bodies(service, name, program, tmp_path):
    if not shutil.which(program):
        missing(program, "apt-get install curl default-jdk-headless")
    predict = (f"{service.url}/predict", json.dumps({"model": name, "x": [0]}))
    redistill = (f"{service.url}/models/{name}/redistill", '{"options": {"kernel": "rbf"}}')
    (tmp_path / "Post.java").write_text(JAVA)
    command = ["java", tmp_path / "Post.java", *predict, *redistill, *predict]
    if program == "curl":
        command = ["curl"]
        for url, body in (predict, redistill, predict):
            command += ["--http2", "--silent", "--write-out", "\n", url, "--data", body, "--next"]
        command.pop()
    lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    first, second, third = map(json.loads, lines)
    assert first["mean"] == third["mean"] == [[pytest.approx(0.8)]]
    assert "keeps its kernel" in second["error"]


@given(
    requests=st.lists(
        st.tuples(st.booleans(), st.booleans(), st.lists(st.integers(1, 300), max_size=4)),
        min_size=1,
        max_size=4,
    )
)
def test_requests_with_and_without_an_upgrade_share_a_connection_however_they_are_cut(
    service, name, requests
):
    body = json.dumps({"model": name, "x": [0]}) + "\r\n\r\n"
    with connect(service) as connection:
        for upgrade, chunked, cuts in requests:
            framed = f"Content-Length: {len(body)}\r\n\r\n{body}"
            if chunked:
                framed = f"Transfer-Encoding: chunked\r\n\r\n{len(body):x}\r\n{body}\r\n0\r\n\r\n"
            text = f"POST /predict HTTP/1.1\r\nHost: localhost\r\n{UPGRADE * upgrade}{framed}"
            for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True):
                connection.sendall(text[start:end].encode())
                service.http.get("/health")  # By when the server has read that piece alone.
            status, content = answer_on(connection)
            assert (status, json.loads(content)["mean"]) == (200, [[pytest.approx(0.8)]])


def test_what_is_no_request_or_has_no_end_to_its_head_is_refused(service):
    with connect(service) as connection:
        connection.sendall(b"\x16\x03\x01 the start of TLS")
        assert answer_on(connection)[0] == 400
    with connect(service) as connection:
        connection.sendall(b"GET /predict?x=".ljust(2**17 + 1, b"0"))
        status, content = answer_on(connection)
    assert (status, json.loads(content)["code"]) == (431, "too_large")


def test_head_answers_as_get_does_without_the_body(service, name):
    for path in (
        *("/", "/docs", "/openapi.json", "/models", "/jobs", "/v2", "/health", "/models/absent"),
        *(f"/models/{name}", f"/models/{name}/file", f"/v2/models/{name}/ready"),
        f"/predict?model={name}&x=0",
    ):
        get, head = service.http.get(path), service.http.head(path)
        assert (head.status_code, head.content) == (get.status_code, b"")
        assert head.headers["Content-Type"] == get.headers["Content-Type"]
        assert int(head.headers["Content-Length"]) > 0


def test_allow_lists_every_method_of_a_path(service):
    for path, operations in service.http.get("/openapi.json").json()["paths"].items():
        response = service.http.patch(path.format(id=1, name="m", version=1))
        refused(response, 405, "method_not_allowed")
        expected = {*map(str.upper, operations), *["HEAD"] * ("get" in operations)}
        assert set(response.headers["Allow"].split(", ")) == expected


def test_only_a_route_is_redirected_to_from_a_closing_slash(service):
    assert service.http.post("/distill/?a=%26").headers["Location"] == "/distill?a=%26"
    refused(service.http.get(f"{service.url}//elsewhere.example/"), 404, "not_found")
