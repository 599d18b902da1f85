"""Callers that ask for too much, leave, or neither send nor read. The others are served."""

import json
import socket
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

from tests.service import samples
from tests.service.harness import PATIENCE, Service, is_gone, refused, until

# Hours of work, for an answer of a few megabytes.
ENDLESS = {"model": "m", "x": [0] * 200, "count": 100_000}
LARGE = {"model": "m", "x": [0.5] * 2_000, "covariance": True}  # An answer of 80 MB.


def open_request(service, path, body, length=None):
    """A connection that has sent this, and reads nothing."""
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    connection = socket.create_connection(("127.0.0.1", service.http.base_url.port), PATIENCE)
    head = f"POST {path} HTTP/1.1\r\nContent-Length: {length or len(content)}\r\n\r\n"
    connection.sendall(head.encode() + content)
    return connection


def is_held(service, connection):
    """Whether the service still has its end."""
    ends = psutil.Process(service.popen.pid).net_connections()
    return connection.getsockname() in [end.raddr for end in ends]


def helpers(service, count):
    return until(
        lambda: len(found := service.descendants("service.serving.helper")) >= count and found
    )


def started(tmp_path, **settings):
    stack = ExitStack()
    service = stack.enter_context(Service(data=tmp_path, workers=0, **settings))
    service.client.upload(samples.one_point(), "m")
    return stack, service


@pytest.mark.slow
def test_long_calls_hold_up_neither_large_ones_nor_the_end_and_stop_when_abandoned(tmp_path):
    stack, service = started(tmp_path)
    with stack:
        callers = [stack.enter_context(open_request(service, "/sample", ENDLESS)) for _ in range(6)]
        busy = helpers(service, 2)
        assert service.client.sample("m", [0], count=3).shape == (3, 1, 1)
        assert service.client.predict("m", np.zeros(100_000)).mean == pytest.approx(0.8)
        for caller in callers:
            caller.close()
        until(lambda: all(map(is_gone, busy)))

        patient = stack.enter_context(open_request(service, "/sample", ENDLESS))
        until(lambda: any(helper.cpu_percent(0.2) > 10 for helper in helpers(service, 1)))
        assert service.stop() == 0
        assert b'"stopping"' in b"".join(iter(lambda: patient.recv(4096), b""))
        assert "Traceback" not in service.log


@pytest.mark.slow
def test_a_call_has_a_deadline_and_so_has_a_caller(tmp_path):
    stack, service = started(tmp_path, call_timeout_seconds=1, client_timeout_seconds=1)
    with stack:
        address = ("127.0.0.1", service.http.base_url.port)
        silent, half_a_head = (stack.enter_context(socket.create_connection(address)) for _ in "ab")
        half_a_head.sendall(b"GET /health HTTP/1.1\r\nHo")
        stalled = [
            stack.enter_context(open_request(service, path, b"{", 1000))
            for path in ("/predict", "/distill", "/nothing")
        ]
        wide = samples.one_point().observe(np.zeros(2000), np.zeros(2000)).to_bytes()
        service.http.post("/models/wide/file", content=wide)
        deaf = stack.enter_context(socket.create_connection(address))
        deaf.sendall(b"GET /models/wide/file HTTP/1.1\r\n\r\n" * 1000)

        refused(service.http.post("/sample", json=ENDLESS), 413, "too_large", "CALL_TIMEOUT")
        assert service.descendants("service.serving.helper") == []
        for connection in (silent, half_a_head, *stalled, deaf):
            until(lambda connection=connection: not is_held(service, connection))
        assert service.client.predict("m", 0).mean == pytest.approx(0.8)
        assert "DISTILL_CLIENT_TIMEOUT_SECONDS" in service.log
        assert "Traceback" not in service.log


@pytest.mark.slow
def test_stalled_bodies_and_unread_answers_give_way_to_those_who_keep_up(tmp_path):
    stack, service = started(tmp_path, client_timeout_seconds=3600)
    with stack:
        resident = psutil.Process(service.popen.pid).memory_info
        before, half = resident().rss, b" " * 2**25
        senders = [
            stack.enter_context(open_request(service, "/predict", half, 2**26)) for _ in range(20)
        ]
        assert resident().rss - before < 8 * len(half)
        assert service.client.predict("m", np.full(300_000, 1e-9 / 3)).mean == pytest.approx(0.8)
        until(lambda: sum(is_held(service, sender) for sender in senders) <= 4)

        readers = [stack.enter_context(open_request(service, "/predict", LARGE)) for _ in range(6)]
        for reader in readers:
            reader.recv(1, socket.MSG_PEEK)
        until(lambda: sum(is_held(service, reader) for reader in readers) == 1)
        answer = service.http.post("/predict", json=LARGE).json()
        assert np.shape(answer["covariance"]) == (1, 2000, 2000)


ROWS = 20_000


def tensor(**fields):
    return {"name": "x", "datatype": "FP64", "shape": [8 * ROWS, 1], **fields}


@pytest.mark.parametrize(
    ("path", "body", "word"),
    [
        ("/predict", {"x": [0.125] * 8 * ROWS, "model": "m"}, "answer"),
        ("/predict", {"model": "m", "x": [{"x0": 0.125}] * 2 * ROWS, "gradient": True}, "answer"),
        ("/predict", {"model": "m", "x": {"x0": [0.125] * 8 * ROWS}}, "answer"),
        ("/predict", {"model": "m", "x": [[0.123456789]] * ROWS, "covariance": True}, "joint"),
        ("/sample", {"model": "m", "x": [[0.123456789]] * ROWS, "count": 10}, "answer"),
        ("/sample", {"model": "m", "x": [0], "count": 100_001}, "count"),
        ("/v2/models/m/infer", {"inputs": [tensor(data=[0.125] * 8 * ROWS)], "id": "a"}, "answer"),
    ],
    ids=range(7),
)
def test_a_call_past_a_limit_is_refused_before_any_helper_reads_it(limited, path, body, word):
    refused(limited.http.post(path, json=body), 413, "too_large", word)
    assert limited.descendants() == []


def test_too_many_observations_are_refused_unread(limited):
    unreadable = b'{"model": "m", "x": [' + b"0," * 2_000_000
    refused(limited.http.post("/observe", content=unreadable), 413, "too_many_observations")


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    stack, service = started(tmp_path_factory.mktemp("data"), max_answer_values=150_000)
    with stack:
        yield service


def test_a_spec_that_its_workers_have_no_memory_for_is_refused_before_it_is_queued(service):
    api, x = psutil.Process(service.popen.pid), np.arange(20_000.0)[:, None]
    before = api.rlimit(psutil.RLIMIT_AS)
    api.rlimit(psutil.RLIMIT_AS, (api.memory_info().vms + 2**30, before[1]))
    try:
        spec = {**samples.ONE_POINT, "x": x.tolist(), "y": x.tolist()}
        response = service.http.post("/distill", json={"name": "too-large", "gp": spec})
    finally:
        api.rlimit(psutil.RLIMIT_AS, before)
    refused(response, 413, "out_of_memory", "GB")
    assert service.client.jobs(name="too-large") == []
