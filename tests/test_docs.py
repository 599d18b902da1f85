"""The manual's examples run, its links lead somewhere, and it leaves nothing out."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import get_args

import onnx
import pytest

import distill
from distill import limits
from distill.options import Activation, Device, Effort, Family, Features, Options
from distill.runtime.graphs import GraphName
from service.cli import main
from tests import public
from tests.oracle import ONE_POINT
from tests.service.harness import PATIENCE, ROOT, Service, environment, missing

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A guide's Python and shell steps depend on each other, so one test runs them together.
GUIDES = [page for page in PAGES if page.name.startswith("how-to-")]
REFERENCES = [page for page in PAGES if page not in GUIDES]
LIMITS = {
    "FILE_BYTES": "Bytes in a table",
    "ROWS": "Rows",
    "CELLS": "Cells",
    "JSON_VALUES": "Values in a JSON file",
    "COLUMNS": "Columns",
    "LINE_CHARACTERS": "Characters in a line",
    "NAME_CHARACTERS": "Characters in a name",
    "INPUTS": "Inputs",
    "OUTPUTS": "Outputs with a .`shared_kernel`",
    "SEPARATE_OUTPUTS": "Outputs with a kernel each",
    "LEVELS": "Levels",
    "INPUT_CONSTRAINTS": "Input constraints",
    "UNCERTAIN_POINTS": "Points with an `input_covariance`",
    "COVARIANCE_VALUES": "Numbers in an `input_covariance`",
    "SOBOL_INDICES": "Inputs x outputs",
    "SOLVER_POINTS": "Points of a CasADi",
    "KERNEL_DEPTH": "Depth of a kernel",
    "HIDDEN_LAYERS": "Hidden layers",
    "LAYER_WIDTH": "Units in a hidden layer",
    "OBSERVED_ROWS": "Rows in one call",
    "KERNEL_NODES": "Nodes of a kernel",
    "EXACT_ROWS": "Distinct rows",
    "SPEC_ROWS": "Rows of a spec",
    "INDUCING_POINTS": "Inducing points",
    "POINTS": "Points in one call",
    "COVARIANCE_POINTS": "Points of a joint covariance",
    "ANSWER_VALUES": "Numbers in one prediction",
    "SPELT_NUMBERS": "Numbers of a model in C",
    "DRAWS": "Draws in one call",
    "DRAW_VALUES": "Draws x points",
    "PENDING_OBSERVATIONS": "Observations",
    "SUGGESTIONS": "Suggestions in one call",
    "PENDING_POINTS": "Pending points",
    "CANDIDATES": "Candidates",
    "CANDIDATES_SCORED": "Candidates x suggestions",
    "OBJECTIVES": "Objectives",
}


def text_of(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


def python_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", text_of(page), re.DOTALL))


def commands_in(page):
    """Return the commands that use the product. Other tests cover installing and deploying."""
    commands, pending = [], ""
    for block in re.findall(r"```sh\n(.*?)```", text_of(page), re.DOTALL):
        for line in block.splitlines(keepends=True):
            pending += line
            with suppress(ValueError):  # A quote is still open.
                if not line.endswith("\\\n") and shlex.split(pending, comments=True) is not None:
                    commands.append(pending)
                    pending = ""
    return [text for text in commands if re.match(r"curl |gp-distill (?!serve|worker)", text)]


def prose_of(page):
    return re.sub(r"```.*?```", "", text_of(page), flags=re.DOTALL)


def spans_of(*pages):
    return " ".join(span for page in pages for span in re.findall(r"`([^`]+)`", prose_of(page)))


def unmentioned(names, *pages):
    return set(names) - set(re.findall(r"\w+", spans_of(*pages)))


def name_of(page):
    return page.name


@pytest.fixture(scope="module")
def model():
    return distill.train(ONE_POINT, bounds=[-3, 3])


@pytest.fixture(scope="module")
def service(model, tmp_path_factory):
    with Service(data=tmp_path_factory.mktemp("data")) as service:
        service.client.upload(model, "demo")
        yield service


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Work in a folder that has as much of the reader's clone as the examples need."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DISTILL_TOKEN", raising=False)
    return tmp_path


def pointed_at(service, code):
    """Replace the default address in `code`, since the reader's own service may be there."""
    return re.sub(r"(127\.0\.0\.1|localhost):8000", service.url.removeprefix("http://"), code)


def run_shell(service, commands):
    """Run `commands` against `service`, and fail if one fails or gets an HTTP error."""
    for program, package in (("curl", "curl"), ("cc", "gcc")):
        if commands.startswith(f"{program} ") and not shutil.which(program):
            missing(program, f"apt-get install {package}")
    env = environment(url=service.url)
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    script = f'curl() {{ command curl --fail-with-body "$@"; }}\n{pointed_at(service, commands)}'
    shell = ["bash", "-e", "-o", "pipefail", "-c", script]
    done = subprocess.run(shell, env=env, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert done.returncode == 0, f"{commands}\n{done.stdout}{done.stderr}"


@pytest.mark.filterwarnings("ignore::distill.DistillWarning")
# The examples are unseeded, and BoTorch announces it when a line search makes it start again.
@pytest.mark.filterwarnings("ignore:Optimization failed:RuntimeWarning")
@pytest.mark.parametrize("page", [page for page in REFERENCES if python_in(page)], ids=name_of)
def test_a_pages_python_runs_in_order(page, service, folder, monkeypatch):
    monkeypatch.setenv("DISTILL_URL", service.url)
    exec(pointed_at(service, python_in(page)), {})


@pytest.mark.parametrize("page", [page for page in REFERENCES if commands_in(page)], ids=name_of)
def test_a_pages_commands_run_in_order(page, service, folder, monkeypatch):
    monkeypatch.setenv("DISTILL_URL", service.url)
    for command in commands_in(page):
        if "/JOB_ID" in command:
            command = command.replace("JOB_ID", service.client.jobs()[0].id)
        program, *arguments = shlex.split(command, comments=True)
        # A process for each subcommand would take seconds to start.
        if program == "gp-distill" and arguments != ["--version"]:
            assert main(list(takewhile(lambda word: word != ">", arguments))) == 0, command
        else:
            run_shell(service, command)
    for job in service.client.jobs():
        assert service.finished(job.id)["state"] == "succeeded"


@pytest.mark.filterwarnings("ignore::distill.DistillWarning")
@pytest.mark.parametrize("page", GUIDES, ids=name_of)
def test_a_guide_works_from_start_to_end(page, service, folder, monkeypatch):
    """Run every block in order, except those that install the project or start the service."""
    monkeypatch.setenv("DISTILL_URL", service.url)
    namespace = {}
    for language, code in re.findall(r"```(\w*)\n(.*?)```", text_of(page), re.DOTALL):
        if language == "python":
            exec(pointed_at(service, code), namespace)
        elif language == "c":  # The block's first comment is the name of its file.
            (folder / re.match(r"/\* (\S+) \*/", code)[1]).write_text(code, encoding="utf-8")
        else:
            assert language == "sh"
            if not code.startswith(("make install", ".venv/bin/gp-distill serve")):
                run_shell(service, code)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose_of(target), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in anchors, link


def test_every_option_has_its_row_with_its_default():
    rows = dict(re.findall(r"^\| `(\w+)` \| (.*?) \| .* \|$", text_of("options.md"), re.MULTILINE))
    for name, field in Options.model_fields.items():
        assert name in rows
        if field.default is not None:
            assert rows[name].strip("`") == json.dumps(field.default).strip('"')
    words = [
        word for kind in (Activation, Device, Effort, Family, Features) for word in get_args(kind)
    ]
    assert not unmentioned(words, "options.md")


def test_every_limit_has_its_row_with_its_value():
    for name in filter(str.isupper, vars(limits)):
        value = getattr(limits, name)
        shown = f"{value // 2**20} MiB" if name.endswith("BYTES") else f"{value:,}"
        assert re.search(rf"\| {LIMITS[name]}[^|]*\| {shown} \|", text_of("limits.md")), name


def test_the_public_interface_is_the_recorded_one():
    """A change must be recorded by hand, as `tests/public.py` explains, so review sees it."""
    assert public.lines() == public.recorded()


@pytest.mark.parametrize(
    ("items", "pages"),
    [(public.python, ["python.md", "client.md"]), (public.report, ["fidelity.md", "noise.md"])],
    ids=["python", "report"],
)
def test_every_public_name_is_explained(items, pages):
    # The names to explain are the last word of each dotted path, and each call's keywords.
    names = {name for item in items() for name in re.findall(r"\w+(?=$|[(=])", item)}
    assert not unmentioned(names, *pages)


def test_every_command_flag_setting_and_route_is_explained():
    surface = public.surface()
    words = {word for item in surface["command"] for word in item.split()}
    assert words <= set(re.findall(r"[\w-]+", spans_of("cli.md")))
    assert not unmentioned(surface["setting"], "operations.md", "cli.md")
    paths = {re.sub(r"{\w+}", "{}", item.split()[1]) for item in surface["route"]}
    explained = re.findall(r"/[\w/{}]+", re.sub(r"{\w+}", "{}", spans_of("http.md")))
    assert {path for path in paths if not path.startswith("/v2")} <= set(explained)


def test_every_code_of_an_error_is_explained():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "distill").rglob("*.py"))
    codes = set(re.findall(r'\bcode ?= ?"(\w+)"', source)) - {distill.DistillError.code}
    assert not unmentioned(codes, "python.md", "client.md", "http.md")


@pytest.mark.parametrize("graph", get_args(GraphName))
def test_every_part_of_an_onnx_file_is_explained(model, graph):
    file = onnx.load_from_string(model.to_onnx(graph=graph))
    names = [part.name for part in file.graph.output] + [part.key for part in file.metadata_props]
    assert not unmentioned([graph, *names], "onnx.md")
    assert f"opset {file.opset_import[0].version}" in text_of("onnx.md")
