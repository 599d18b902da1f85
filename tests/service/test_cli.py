import csv
import io
import json
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import distill
from service.cli import main
from service.settings import Settings
from tests.service import samples
from tests.service.harness import COMMAND, environment


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("DISTILL_", "TTY_", "FORCE_COLOR")):
            monkeypatch.delenv(name)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line):
        return main(line.split()), *capsys.readouterr()

    return run


def test_train_then_predict(run, tmp_path):
    rows = "".join(f"{i},{x},{np.sin(x)}\n" for i, x in enumerate(np.linspace(0, 6, 20)))
    (tmp_path / "waves.csv").write_text("run,time,height\n" + rows)
    status, report, progress = run(
        "train waves.csv --target HEIGHT --ignore run --kernel rbf --max-kl null --robust "
        '--bounds {"time":[0,7]} -o m --report m.html'
    )
    model = distill.load("m")
    assert (status, model.bounds.tolist()) == (0, [[0, 7]])
    assert str(model.fidelity) in report
    assert model.describe()["options"]["robust"] is True
    assert "<title>waves.csv" in Path("m.html").read_text()
    assert run("inspect m --report again.html")[0] == 0
    assert Path("again.html").stat().st_size == pytest.approx(Path("m.html").stat().st_size, abs=20)
    assert len(re.findall(r"\d+% \w", progress)) > 1

    (tmp_path / "at.csv").write_text("label,Time\nfirst,1\ngap,\nfar,50\n")
    status, out, notes = run("predict m at.csv")
    first, gap, far = csv.DictReader(io.StringIO(out))
    assert float(first["mean"]) == pytest.approx(np.sin(1), abs=0.01)
    assert (first["in_domain"], far["in_domain"], set(gap.values())) == ("true", "false", {""})
    assert "missing" in notes
    assert "outside the bounds" in notes


def test_train_takes_a_spec_and_draws_a_bar_on_a_terminal(run, tmp_path, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    (tmp_path / "gp.json").write_text(json.dumps(samples.ONE_POINT))
    status, out, progress = run("train gp.json -o m --json")
    assert (status, json.loads(out)) == (0, json.loads(run("inspect m --json")[1]))
    assert "━" in progress
    assert distill.load("m").predict(0).mean.item() == pytest.approx(0.8)


def test_train_runs_a_method_for_comparison(run, tmp_path):
    (tmp_path / "gp.json").write_text(json.dumps(samples.TWO_OUTPUTS[0]))
    status, out, _ = run("train gp.json -o m --method last_layer --max-seconds 0.5 --json")
    assert (status, json.loads(out)["options"]["method"]) == (0, "last_layer")


def test_predict_matches_columns_by_name_and_writes_no_formula(run, tmp_path):
    samples.two_outputs().save("m")
    x = samples.points(5)
    np.savetxt("at.csv", x[:, ::-1], delimiter=",", header="c,b,a", comments="")
    _, out, _ = run("predict m at.csv")
    header, *rows = csv.reader(io.StringIO(out))
    assert (header[0], header[3], header[-1]) == ("lift_mean", "'=drag_mean", "in_domain")
    assert_allclose(np.array(rows)[:, [0, 3]].astype(float), samples.exact(x)[0], atol=1e-8)


def test_predict_and_observe_take_missing_and_keep(run, tmp_path):
    samples.one_point().save("m")
    (tmp_path / "at.csv").write_text("x0,y0\n0.5,0.4\n77,0.1\n")
    status, out, _ = run("predict m at.csv --missing 77 --keep x0")
    assert (status, out.splitlines()[2]) == (0, ",,,")
    assert run("observe m at.csv --missing 77 --keep x0 -o m")[0] == 0
    assert distill.load("m").rows()["x"] == [[0.0], [0.5]]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train absent.csv -o out", "absent.csv: cannot be read"),
        ("train data.csv -o no/folder", "--output"),
        ("train data.csv -o data.csv", "another use"),
        ("train data.csv -o out --target z", "target"),
        ("train data.csv -o out --effort quick", "options.effort"),
        ("train data.csv -o out --bounds [[0", "--bounds: expected JSON"),
        ("predict data.csv data.csv", "not a gp-distill model"),
        ("predict ./absent data.csv", "cannot read ./absent"),
        ("train data.csv -o out --report ./out", "another use"),
        ("train data.csv -o out --method newest", "options.method"),
        ("export m -o ./m", "another use"),
        ("export m -o m.c --dtype float32", "--dtype: is only for --format onnx"),
        ("export m -o m.onnx --name f", "--name: is only for --format c"),
        ("export m -o .", "--output"),
        ("export m -o m.xlsx", "no export has the ending .xlsx"),
        ("export m -o m.onx", "no export has the ending .onx"),
        ("export m -o m.onnx --format c", "another format's ending; use .c"),
        ("train data.csv -o m.ONNX", "use .distill, and make other formats from it"),
        ("train data.csv -o out --report r.pdf", "use .html"),
        ("inspect m --report r.csv", "use .html"),
        ("observe m data.csv -o data.csv", "another use"),
        ("redistill m -o m.pkl", "use .distill"),
        ("inspect data.csv", "not a gp-distill model"),
        ("predict m data.csv", "lacks the columns"),
        ("serve --port 70000", "--port"),
        ("serve --host 0.0.0.0 --port 0", "DISTILL_TOKEN"),
        ("worker --database mysql:///d", "postgresql://"),
    ],
)
def test_a_mistake_is_one_line(run, tmp_path, line, words):
    (tmp_path / "data.csv").write_text("u,v\n1,2\n2,5\n")
    samples.two_outputs().save("m")
    status, out, error = run(line)
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert words in error


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ALLOWED_HOSTS", "gp.example"),
        ("ROOT_PATH", "/gp"),
        ("ALLOWED_ORIGINS", "https://a.example"),
    ],
)
def test_a_service_behind_a_proxy_needs_a_token(run, monkeypatch, name, value):
    monkeypatch.setenv(f"DISTILL_{name}", value)
    status, _, error = run("serve --port 0")
    assert (status, f"DISTILL_{name}" in error, "DISTILL_TOKEN" in error) == (2, True, True)


def test_a_busy_port_and_an_unusable_folder_are_named(run, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, error = run(f"serve --port {taken.getsockname()[1]}")
    assert (status, "--port" in error) == (1, True)
    (tmp_path / "file").touch()
    status, _, error = run("worker --data file/folder")
    assert (status, "file/folder" in error) == (1, True)


def test_help_and_predict_need_no_torch_and_a_closed_pipe_is_no_error(tmp_path):
    samples.one_point().save(tmp_path / "m")
    (tmp_path / "at.csv").write_text("x0\n" + "1\n" * 20_000)
    traced = [sys.executable, "-X", "importtime", *COMMAND[1:]]
    for line in ("train --help", "predict m at.csv | head -1"):
        shell = ["sh", "-c", f'"$@" {line}', "sh", *traced]
        done = subprocess.run(
            shell, cwd=tmp_path, env=environment(), capture_output=True, text=True
        )
        assert done.stdout.startswith(("usage:", "mean,"))
        assert all(text.startswith("import time:") for text in done.stderr.splitlines())
        assert not re.search(r"\| +torch$", done.stderr, re.MULTILINE)


def test_a_full_disk_and_a_plain_locale_cause_no_traceback(tmp_path):
    samples.one_point().save(tmp_path / "é")
    command, env = [*COMMAND, "inspect", "é"], environment() | {"PYTHONIOENCODING": "ascii"}
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, cwd=tmp_path, env=env, stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr.count(b"\n"), b"No space" in done.stderr) == (1, 1, True)


def test_export_takes_levels_by_value_by_default(run):
    spec = {"kernel": {"type": "categorical"}, "x": [[1], [2]], "y": [10, 20], "noise_variance": 0}
    model = distill.train(spec)
    model.save("m")
    assert run("export m -o value") == run("export m -o index --levels index") == (0, "", "")
    for levels in ("index", "value"):
        assert Path(levels).read_bytes() == model.to_onnx(levels=levels)


def test_export_writes_c_by_the_suffix_or_the_flag_and_predict_the_mean_alone(run):
    (model := samples.one_point()).save("m")
    for line, name in (("-o beam.c", "beam"), ("-o out --format c --name f", "f")):
        assert run(f"export m {line}") == (0, "", "")
        model.export_c("expected", name)
        assert Path(line.split()[1]).read_text() == Path("expected").read_text()
    run("export m -o single --graph mean --dtype float32")
    assert Path("single").read_bytes() == model.to_onnx(graph="mean", dtype="float32")
    Path("points.csv").write_text("x0\n0\n")
    header, row = run("predict m points.csv --no-variance")[1].split()
    assert (header, float(row.split(",")[0])) == ("mean,in_domain", pytest.approx(0.8))


@pytest.mark.parametrize("mark_kept", [True, False])
def test_suggestions_stay_text_and_come_back_in(run, mark_kept):
    levels = ["-20C", "+Pd", "=A1", "@home", "1-2", "007", "a\tb", "no\xa0break", "304L"]
    day = np.datetime64("2024-01-01") + np.arange(len(levels))
    data = distill.Dataset(
        {"-day": day, "bath": levels}, {"=y": np.arange(9.0)}, categories={"bath": levels}
    )
    samples.quietly(distill.train, data, kernel="rbf", effort="fast").save("m")
    listed = list(csv.reader(io.StringIO(run("rows m")[1])))
    assert listed[0] == ["id", "'-day", "bath", "'=y"]
    assert [row[1] for row in listed[1:]] == day.astype(str).tolist()
    shown = [*(f"'{level}" for level in levels[:6]), "a\\tb", *levels[7:]]
    assert [row[2] for row in listed[1:]] == shown

    Path("plan.csv").write_text("'-day,bath\n" + "".join(f"2024-01-20,{one}\n" for one in shown))
    status, out, _ = run("suggest m --minimize==y --count 9 --candidates plan.csv")
    header, *rows = out.splitlines() if mark_kept else out.replace("'", "").splitlines()
    filled = [f"{header},=y", *(f"{row},{i}.5" for i, row in enumerate(rows))]
    Path("filled.csv").write_text("\n".join(filled))
    assert (status, run("observe m filled.csv -o m")[0]) == (0, 0)
    added = distill.load("m").rows()
    assert sorted(added["x"][9:]) == sorted([19742, level] for level in levels)
    assert added["y"][9:] == [[i + 0.5] for i in range(9)]


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_no_name_in_the_log_can_command_the_terminal(log_format):
    script = (
        "import logging, sys; from service import logs; logs.configure('info', sys.argv[1]); "
        r"logging.info('model=%s says %s', 'a\x9b2J', '\x1b]0;owned\x07\x7f\u202e\nforged')"
    )
    command = [sys.executable, "-c", script, log_format]
    said = subprocess.run(command, env=environment(), capture_output=True, text=True).stderr
    assert ("owned" in said, said.removesuffix("\n").isprintable()) == (True, True)


def test_a_pipe_is_written_to_and_not_replaced(run):
    samples.one_point().save("m")
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(Path("pipe").read_bytes)
        assert run("export m -o pipe")[0] == 0
    assert (received.result(), Path("pipe").is_fifo()) == (samples.one_point().to_onnx(), True)


def test_a_flag_beats_the_environment_and_a_secret_is_never_repeated(monkeypatch):
    for name, value in {
        "PORT": "1",
        "DATABASE": "postgresql:///d",
        "ALLOWED_HOSTS": "A, b",
    }.items():
        monkeypatch.setenv(f"DISTILL_{name}", value)
    settings = Settings.load(port=2, host=None, data="here")
    assert (settings.port, settings.host, settings.allowed_hosts) == (2, "127.0.0.1", ("a", "b"))
    assert settings.database_url.startswith("sqlite:")
    monkeypatch.setenv("DISTILL_TOKEN", "two words")
    with pytest.raises(distill.DistillError, match="DISTILL_TOKEN") as refusal:
        Settings.load()
    assert "words" not in str(refusal.value)


def test_flags_turn_the_fits_choices_off(run, tmp_path):
    rows = "".join(f"{10**u},{(u + 4) ** 2}\n" for u in np.linspace(-6, -1, 30))
    (tmp_path / "t.csv").write_text("rate,y\n" + rows)
    assert "takes the logarithm of 'rate'" in run("train t.csv -o m")[1]
    assert run("train t.csv -o m --log= --no-robust --noise constant")[0] == 0
    described = distill.load("m").describe()
    options = described["options"]
    assert (described["log"], options["robust"], options["noise"]) == ([], False, "constant")
