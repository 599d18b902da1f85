"""The client against a real service, and against a faulty one. tests/service uses it too."""

import json
import os
import subprocess
import sys

import httpx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import Bounds

import distill
from distill.errors import InvalidInput, TrainingFailed
from distill.hosting import HostedModel
from tests.impostor import faulty
from tests.service import samples
from tests.service.harness import Service, free_port


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(data=tmp_path_factory.mktemp("data"), token="secret") as service:
        yield service


def test_a_table_arrives_with_its_encoding(service, tmp_path):
    path = tmp_path / "data.csv"
    rows = "".join(f"{x},{np.sin(x)}\n" for x in np.linspace(0, 6, 20))
    path.write_text(f"siła,y\n{rows}", encoding="cp1250")
    service.client.distill(path, "encoded", encoding="cp1250", kernel="rbf").wait()
    assert service.client.model("encoded")["inputs"] == ["siła"]


def test_a_dataset_arrives_with_its_levels_dates_and_noise(service):
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=8), "line": [7, 3] * 4})
    y = pd.Series(np.arange(8.0), name="yield")
    data = distill.Dataset(frame, y, noise_variance=0.125, categories={"line": [7, 3]})
    seen = []
    job = service.client.distill(data, name="plant", kernel="rbf", effort="fast")
    with pytest.raises(distill.DistillError, match="is still") as early:
        job.wait(timeout=0)
    assert early.value.code == "timeout"
    assert samples.quietly(job.wait, progress=seen.append).version == 1
    fractions = [job.progress for job in seen]
    assert (fractions, fractions[-1]) == (sorted(fractions), 1)

    local = service.client.download("plant")
    assert (HostedModel.of(local).inputs, local.output_names) == (data.inputs, ("yield",))
    expected = local.predict(frame)
    for x in (frame.assign(note="extra"), frame.to_dict("records"), frame.to_numpy(), dict(frame)):
        served = service.client.predict("plant", x)
        assert_allclose(served.mean, expected.mean, strict=True)
    assert (served.noise_variance[0, 0], served.in_domain.dtype) == (0.125, bool)
    assert_allclose(served.std, expected.std)


def test_a_dataset_arrives_with_how_its_table_was_read(service, tmp_path):
    y = [*np.sin(np.arange(11.0)), -999, 77]
    path = tmp_path / "data.csv"
    pd.DataFrame({"a": np.linspace(0, 1, 13), "y": y}).to_csv(path, index=False)
    data = distill.read_table(path, keep="y", missing=[77])
    data.doubts = ("the last column may not be the output",)
    job = samples.quietly(service.client.distill, data, "read", kernel="rbf", effort="fast")
    assert data.doubts[0] in samples.quietly(job.wait).warnings
    assert [-999] in service.client.rows("read")["y"]

    path.write_text("a,y\n0.31,77\n0.32,0.5\n")
    assert len(samples.quietly(service.client.observe, "read", path).ids) == 1


def test_a_row_of_a_frame_is_matched_by_name(service):
    name, row = service.add(samples.two_outputs()), pd.Series({"c": 0.3, "a": 0.1, "b": 0.2})
    expected, _ = samples.exact(np.array([[0.1, 0.2, 0.3]]))
    assert_allclose(service.client.predict(name, row).mean, expected)


def test_observed_outputs_are_matched_by_name(service):
    name, y = service.add(samples.two_outputs()), {"=drag": [2.0], "lift": [1.0]}
    for spelling in (y, pd.DataFrame(y), pd.DataFrame(y).iloc[0]):
        service.client.observe(name, [0, 0, 0], spelling, noise_variance=spelling)
    seen = HostedModel.of(service.client.download(name)).observations
    assert seen.y.tolist() == seen.noise.tolist() == [[1, 2]] * 3


def test_bounds_are_read_as_train_reads_them(service):
    lows, highs = [-1, -2, -3], [1, 2, 3]
    for bounds in (np.array([lows, highs]), Bounds(lows, highs)):
        job = service.client.distill(samples.TWO_OUTPUTS[0], name="bounded", bounds=bounds)
        samples.quietly(job.wait)
        assert service.client.model("bounded")["bounds"] == [[-1, 1], [-2, 2], [-3, 3]]


def test_a_failed_job_raises_its_code(service):
    wrong = {
        **samples.ONE_POINT,
        "check": {"x": np.zeros((1, 1)), "mean": [0.5], "variance": [0.2]},
    }
    with pytest.raises(TrainingFailed, match="check") as failure:
        service.client.distill(wrong, name="wrong").wait()
    assert failure.value.code == "check_failed"


def test_a_path_is_uploaded_with_its_table_keywords(service, tmp_path):
    (tmp_path / "é.csv").write_text("a,y,b\n1,2,3\n2,-1,4\n4,5,1\n")
    job = service.client.distill(
        tmp_path / "é.csv", name="m", target="y", ignore=["b"], missing=[-1], seed=1
    )
    assert "dropped 1 of 3" in job.warnings[0]
    job.cancel()
    with pytest.raises(distill.DistillError, match="cancelled"):
        job.wait()
    data = distill.read_table(tmp_path / "é.csv", missing=[-1], keep="a")
    with pytest.warns(distill.DistillWarning, match="dropped 1 of 3"):
        job = service.client.distill(data, "m")
    assert samples.quietly(job.wait).state == "succeeded"


@pytest.mark.parametrize(
    ("call", "code", "words"),
    [
        (lambda c: c.predict("absent", 0), "unknown_model", "'absent'"),
        (lambda c: c.delete("m/versions/1"), "unknown_model", "none named"),
        (lambda c: c.delete(".."), "invalid_input", "expected a name"),
        (
            lambda c: c.distill(samples.ONE_POINT, name="m", efort="fast"),
            "invalid_input",
            "'efort'",
        ),
        (lambda c: c.distill(samples.ONE_POINT, name="m", target="y"), "invalid_input", "a table"),
        (lambda c: c.distill(samples.ONE_POINT, "m", bounds=[[0, np.inf]]), "invalid_input", "inf"),
        (lambda c: c.distill(object(), name="m"), "invalid_input", "from_sklearn"),
        (lambda c: c.distill("absent.csv", name="m"), "file_error", "absent.csv"),
    ],
)
def test_refusals_carry_their_code(service, call, code, words):
    with pytest.raises(distill.DistillError, match=words) as refusal:
        call(service.client)
    assert refusal.value.code == code


def test_the_token_comes_from_the_environment_and_a_wrong_one_is_refused(service, monkeypatch):
    monkeypatch.setenv("DISTILL_TOKEN", "secret")
    with distill.Client(service.url) as client:
        assert client.models() == service.client.models()
    with distill.Client(service.url, token="wrong") as client:
        assert client.ready()
        with pytest.raises(distill.DistillError, match="token is wrong"):
            client.models()


def test_an_observation_whose_answer_is_lost_counts_once(service):
    name, answers = service.add(samples.one_point()), []

    def lose_the_first_answer(request, body):
        headers = {key: request.headers[key] for key in ("Authorization", "Idempotency-Key")}
        answers.append(httpx.post(service.url + request.path, content=body, headers=headers))
        return (200, answers[-1].content) if len(answers) > 1 else None

    with faulty(lose_the_first_answer) as url, distill.Client(url, "secret") as client:
        assert client.observe(name, 1, 1).version == 2
    assert (len(answers), service.client.model(name)["versions"]) == (2, [1, 2])


def test_only_what_is_safe_is_repeated(tmp_path):
    (tmp_path / "data.csv").write_text("the whole file")
    bodies = []

    def busy(request, body):
        bodies.append(body)
        return 503, json.dumps({"error": "away", "code": "database_unavailable"}).encode()

    with faulty(busy) as url, distill.Client(url, retries=2) as client:
        with pytest.raises(distill.DistillError, match="away"):
            client.upload(samples.one_point(), "m")
        assert len(bodies) == 1
        with pytest.raises(distill.DistillError, match="away"):
            client.distill(tmp_path / "data.csv", name="m")
    assert [b"the whole file" in body for body in bodies[1:]] == [True] * 3


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
def test_this_machine_is_never_called_through_a_proxy(service, monkeypatch, variable):
    proxied, port = [], httpx.URL(service.url).port

    def note(request, _):
        proxied.append(request.path)
        return 200, b'{"ready": true}'

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with faulty(note) as proxy:
        monkeypatch.setenv(variable, proxy)
        # The last is a name that cannot exist, so that only the proxy answers for it.
        for host in ("127.0.0.1", "LOCALHOST", "[::ffff:127.0.0.1]", "0.0.0.0", "gp.invalid"):
            with distill.Client(f"http://{host}:{port}", "secret", retries=0) as client:
                assert client.ready() or ":" in host  # A machine may lack IPv6.
    assert proxied == [f"http://gp.invalid:{port}/ready"]


def test_no_service_a_silent_one_and_another_program():
    def code_from(url, **settings):
        with (
            distill.Client(url, **settings) as client,
            pytest.raises(distill.DistillError) as error,
        ):
            client.predict("m", 0)
        return error.value.code

    assert code_from(f"http://127.0.0.1:{free_port()}", retries=1) == "unreachable"
    with faulty(lambda *_: (200, b"<html>")) as url:
        assert code_from(url) == "unexpected_answer"
    with faulty(lambda *_: (200, b'{"model": "m", "version": 1}')) as url:
        assert code_from(url) == "unexpected_answer"
    with faulty(lambda request, _: request.rfile.read(1) and None) as url:
        assert code_from(url, timeout=0.2) == "timeout"
    with pytest.raises(InvalidInput, match="http://HOST"):
        distill.Client("localhost:8000")


def test_the_client_needs_no_torch(service):
    script = (
        "import sys, distill\n"
        "client, name = distill.Client(sys.argv[1], 'secret'), sys.argv[2]\n"
        "client.observe(name, 1, 1); client.predict(name, 0); client.download(name).predict(0)\n"
        "print('torch' in sys.modules)"
    )
    command = [sys.executable, "-c", script, service.url, service.add(samples.one_point())]
    assert subprocess.check_output(command, text=True) == "False\n"
