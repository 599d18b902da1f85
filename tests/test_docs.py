"""The manual's examples run, its links lead somewhere, and it leaves nothing out."""

import json
import re
from dataclasses import fields
from typing import get_args

import onnx
import pytest

import distill
from distill import limits
from distill.fidelity import Fidelity
from distill.graph.export import GraphName
from distill.options import Activation, Device, Effort, Family, Features, Options
from tests.oracle import ONE_POINT
from tests.service.harness import ROOT, Service

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ADDRESS = "127.0.0.1:8000"
LIMITS = {
    "FILE_BYTES": "Bytes in a table",
    "ROWS": "Rows",
    "CELLS": "Cells",
    "JSON_VALUES": "Values in a JSON file",
    "COLUMNS": "Columns",
    "LINE_CHARACTERS": "Characters in a line",
    "NAME_CHARACTERS": "Characters in a name",
    "INPUTS": "Inputs",
    "OUTPUTS": "Outputs",
    "LEVELS": "Levels",
    "KERNEL_DEPTH": "Depth of a kernel",
    "KERNEL_NODES": "Nodes of a kernel",
    "EXACT_ROWS": "Distinct rows",
    "SPEC_ROWS": "Rows of a spec",
    "INDUCING_POINTS": "Inducing points",
    "POINTS": "Points in one call",
    "COVARIANCE_POINTS": "Points of a joint covariance",
    "ANSWER_VALUES": "Numbers in one prediction",
    "DRAWS": "Draws in one call",
    "DRAW_VALUES": "Draws x points",
    "PENDING_OBSERVATIONS": "Observations",
}


def text_of(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


def python_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", text_of(page), re.DOTALL))


def prose_of(page):
    return re.sub(r"```.*?```", "", text_of(page), flags=re.DOTALL)


def unmentioned(names, page):
    spans = " ".join(re.findall(r"`([^`]+)`", prose_of(page)))
    return set(names) - set(re.findall(r"\w+", spans))


def name_of(page):
    return page.name


@pytest.fixture(scope="module")
def model():
    return distill.train(ONE_POINT, bounds=[-3, 3])


@pytest.mark.filterwarnings("ignore::distill.DistillWarning")
# The examples are unseeded, and BoTorch announces it when a line search makes it start again.
@pytest.mark.filterwarnings("ignore:Optimization failed:RuntimeWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if python_in(page)], ids=name_of)
def test_a_pages_examples_run_in_order(page, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DISTILL_TOKEN", raising=False)
    code = python_in(page)
    # The default address may be the reader's own service.
    assert "Client()" not in code
    if ADDRESS not in code:
        exec(code, {})
        return
    with Service(data=tmp_path / "service") as service:
        service.client.upload(model, "demo")
        exec(code.replace(ADDRESS, service.url.removeprefix("http://")), {})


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


def test_every_field_of_the_report_is_explained():
    schema = Fidelity.model_json_schema()
    names = [name for part in [schema, *schema["$defs"].values()] for name in part["properties"]]
    assert not unmentioned(names, "fidelity.md")


def test_every_public_name_is_explained():
    names = [*distill.__all__, *(field.name for field in fields(distill.Prediction))]
    assert not unmentioned(names, "python.md")


def test_every_code_of_an_error_is_explained():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "distill").rglob("*.py"))
    codes = set(re.findall(r'\bcode ?= ?"(\w+)"', source)) - {distill.DistillError.code}
    assert not unmentioned(codes, "python.md") & unmentioned(codes, "http.md")


@pytest.mark.parametrize("graph", get_args(GraphName))
def test_every_part_of_an_onnx_file_is_explained(model, graph):
    file = onnx.load_from_string(model.to_onnx(graph=graph))
    names = [part.name for part in file.graph.output] + [part.key for part in file.metadata_props]
    assert not unmentioned([graph, *names], "onnx.md")
    assert f"opset {file.opset_import[0].version}" in text_of("onnx.md")
