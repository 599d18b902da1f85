"""The commands that talk to a service, against a real one."""

import json
import os
import re
import signal
import threading

import numpy as np
import onnxruntime
import pytest

import distill
from distill.formats import files
from service.cli import main
from tests.impostor import faulty
from tests.service import samples
from tests.service.harness import COMMAND, Process, environment, free_port, new_name

ESCAPE = "\x1b]0;owned\x07\x9b2J\u202e"


@pytest.fixture
def run(service, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DISTILL_URL", service.url)
    for name in ("DISTILL_TOKEN", "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "gp.json").write_text(json.dumps(samples.ONE_POINT))

    def run(line, *more):
        return main([*line.split(), *more]), *capsys.readouterr()

    return run


def test_submit_then_list_inspect_export_and_predict(run, tmp_path):
    name = new_name()
    status, out, progress = run(f"submit gp.json --name {name} --bounds [[-3,3]]")
    assert (status, f"version 1 of {name}" in out) == (0, True)
    assert re.search("Ctrl-C.*\n(.*\n)*100% done", progress)

    status, out, _ = run(f"submit gp.json --name {name} --no-activate --json")
    job = json.loads(out)
    assert (status, job["state"], job["version"]) == (0, "succeeded", 2)
    assert json.loads(run(f"jobs --name {name} --json")[1])[0] == job
    assert re.search(f"{job['id']} +{name} .* succeeded +version 2", run("jobs")[1])
    assert job["id"] not in run("jobs --state failed")[1]

    assert re.search(f"{name} +1 +1 +1 +1 kernel .* met", run("models")[1])
    assert json.loads(run(f"inspect {name} --json")[1]) in json.loads(run("models --json")[1])
    assert re.search(
        f"Version 1 of {name}, serving.* 1-2\n(?s:.*)x0 +-3 to 3", run(f"inspect {name}")[1]
    )
    assert "not serving (1 is)" in run(f"inspect {name} --version 2")[1]

    assert run(f"export {name} -o m.onnx --graph gradient") == (0, "", "")
    answers = onnxruntime.InferenceSession("m.onnx").run(None, {"x": np.array([[-1.0]])})
    assert answers[-1].item() == pytest.approx(-0.588607, abs=1e-6)
    (tmp_path / "at.csv").write_text("x0\n0\n")
    assert float(run(f"predict {name} at.csv")[1].split()[1].split(",")[0]) == pytest.approx(0.8)


def test_a_spec_and_its_points_are_read_in_their_encoding(run, tmp_path):
    spec = json.dumps({**samples.ONE_POINT, "input_names": ["siła"]}, ensure_ascii=False)
    (tmp_path / "gp.json").write_text(spec, encoding="cp1250")
    (tmp_path / "at.csv").write_text("siła\n0\n", encoding="cp1250")
    name = new_name()
    assert run(f"submit gp.json --name {name} --encoding cp1250")[0] == 0
    assert run("train gp.json -o m.distill --encoding cp1250")[0] == 0
    for model in (name, "m.distill"):
        assert "lacks the columns 'siła'" in run(f"predict {model} at.csv")[2]
        _, out, _ = run(f"predict {model} at.csv --encoding cp1250")
        assert float(out.split()[1].split(",")[0]) == pytest.approx(0.8)


def test_a_table_comes_through_a_pipe_with_its_choices_and_warnings(run, service):
    os.mkfifo("pipe")
    table = b"a,y,b\n1,2,3\n2,-1,4\n4,5,1\n"
    writer = threading.Thread(target=files.write, args=("pipe", table))
    writer.start()
    status, out, notes = run("submit pipe --name piped --target y --missing -1 --no-wait")
    writer.join()
    assert (status, "dropped 1 of 3" in notes) == (0, True)
    assert run("follow", out.strip())[0] == 0
    assert service.client.model("piped")["outputs"] == ["y"]


def test_a_failed_job_gives_status_1_and_its_code(run, tmp_path):
    wrong = {**samples.ONE_POINT, "check": {"x": [[0]], "mean": [0.5], "variance": [0.2]}}
    (tmp_path / "gp.json").write_text(json.dumps(wrong))
    status, out, notes = run("submit gp.json --name wrong --json")
    job = json.loads(out)
    assert (status, job["state"], job["code"]) == (1, "failed", "check_failed")
    assert job["error"] in notes
    assert run("cancel", job["id"])[0] == 1


def test_ctrl_c_leaves_the_job_and_cancel_ends_it(run, guarded, monkeypatch):
    monkeypatch.setenv("DISTILL_TOKEN", guarded.token)
    monkeypatch.setenv("DISTILL_URL", guarded.url)
    job = run("submit gp.json --name waiting --no-wait")[1].strip()
    with Process(
        [*COMMAND, "follow", job], environment(url=guarded.url, token=guarded.token)
    ) as cli:
        cli.await_log("no worker is running")
        assert cli.stop(signal.SIGINT) == 130
    assert (f"gp-distill cancel {job}" in cli.log, "Traceback" in cli.log) == (True, False)
    assert guarded.job(job)["state"] == "queued"
    assert run("cancel", job)[0] == 0
    status, _, notes = run("follow", job)
    assert (status, "was cancelled" in notes) == (1, True)


def test_a_file_wins_over_a_served_name_unless_a_service_is_asked_for(run, service, two_outputs):
    samples.alloys().save(two_outputs)
    assert "'iron, cast'" in run("inspect", two_outputs)[1]
    for flag in ("--version=1", f"--url={service.url}"):
        assert "'lift'" in run("inspect", two_outputs, flag)[1]


@pytest.mark.parametrize(
    ("line", "status", "code", "words"),
    [
        ("inspect absent", 2, "unknown_model", "there is no file absent"),
        ("inspect absent.distill", 2, "file_error", "cannot read absent.distill"),
        ("inspect m --version 0", 2, "invalid_input", "version"),
        ("follow 123", 2, "unknown_job", "'123'"),
        ("cancel \udcff", 2, "unknown_job", "there is none"),
        ("jobs --name \udcff", 2, "invalid_input", "cannot be sent"),
        ("submit absent.csv --name m", 2, "file_error", "absent.csv"),
        ("submit gp.json --name m/n", 2, "invalid_input", "name: expected"),
        ("submit gp.json --name m --effort quick", 2, "invalid_input", "options.effort"),
        ("models --url localhost:8000", 2, "invalid_input", "http://HOST:PORT"),
        ("models --url http://", 2, "invalid_input", "http://HOST:PORT"),
        ("models --url http://127.0.0.1:99999", 2, "invalid_input", "http://HOST:PORT"),
        ("models --url {service}/v1", 3, "not_found", "/v1/models"),
        ("models --url {guarded}", 4, "unauthorized", "DISTILL_TOKEN"),
    ],
)
def test_a_refusal_is_one_line_a_status_and_a_code(
    run, service, guarded, line, status, code, words
):
    ended, out, error = run(line.format(service=service.url, guarded=guarded.url), "--json")
    assert (ended, json.loads(out)["code"], error.count("\n")) == (status, code, 1)
    assert words in error


def test_no_service_and_another_program_give_status_3(run, monkeypatch):
    monkeypatch.setattr("distill.client.transport._FIRST_PAUSE_SECONDS", 0)
    status, _, error = run(f"jobs --url http://127.0.0.1:{free_port()}")
    assert (status, "gp-distill serve" in error) == (3, True)
    for answer in (b"<html>", b"[]", b'{"models": [{}], "jobs": [{}]}'):
        with faulty(lambda *_, answer=answer: (200, answer)) as url:
            for line in ("jobs", "models", "inspect m", "follow 1", "export m -o out"):
                status, _, error = run(line, "--url", url)
                assert (status, "does not answer as gp-distill" in error) == (3, True)


def test_no_name_can_command_the_terminal(run, service, tmp_path):
    spec = {**samples.ONE_POINT, "input_names": [f"a{ESCAPE}"]}
    specs = [spec | {"output_name": f"{name}{ESCAPE}"} for name in "yz"]
    name = service.add(samples.quietly(distill.train, specs, bounds=[[-1, 1]]))
    (tmp_path / "at.csv").write_text("0\n")
    (tmp_path / "other.csv").write_text("b\n0\n")
    lines = [f"inspect {name}", "models --json", f"inspect ./{ESCAPE}"]
    for line in (*lines, f"predict {name} at.csv", f"predict {name} other.csv"):
        text = "".join(run(line)[1:])
        assert "owned" in text
        assert text.replace("\n", "").isprintable()
