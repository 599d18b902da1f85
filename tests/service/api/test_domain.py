"""Steps, input constraints and failed runs reach the service by every way in."""

import json

import pandas as pd
import pytest

import distill
from service.cli import main
from tests.service import samples
from tests.service.harness import new_name, refused

pytestmark = pytest.mark.filterwarnings("ignore::distill.DistillWarning")

TABLE = "resin,filler,solvent,gloss\n" + "\n".join(
    f"{a},{b},{100 - a - b},{y}"
    for a, b, y in [(10, 20, 1), (25, 60, 2.5), (40, 10, 3), (55, 30, 2.8), (70, 5, "failed")]
)


@pytest.fixture
def table(tmp_path):
    (path := tmp_path / "paints.csv").write_text(TABLE)
    return path


@pytest.mark.slow
def test_a_dataset_a_file_and_the_command_line_give_the_same_domain(service, table, capsys):
    client, names = service.client, [new_name() for _ in range(3)]
    data = distill.read_table(table, **samples.MIXTURE)
    client.distill(data, names[0], kernel="rbf")
    keywords = {"steps": data.steps, "input_constraints": data.input_constraints}
    client.distill(table, names[1], kernel="rbf", **keywords)
    flags = [f"--{k.replace('_', '-')}={json.dumps(v)}" for k, v in samples.MIXTURE.items()]
    url = f"--url={service.url}"
    assert main(["submit", str(table), "--name", names[2], "--kernel=rbf", url, *flags]) == 0
    for name in names:
        described = client.model(name)
        (constraint,) = described["input_constraints"]
        assert (described["steps"], constraint["max"]) == ({"resin": 2.5}, 100)
        assert (constraint["found"], client.rows(name)["failed"]) == (False, [False] * 4 + [True])
    assert main(["inspect", names[2], url]) == 0
    shown = capsys.readouterr().out
    assert "in steps of 2.5" in shown
    assert "Stated constraint: resin + filler + solvent = 100" in shown


@pytest.mark.parametrize(
    ("field", "text", "words"),
    [
        ("steps", "{resin: 5}", "steps: expected JSON"),
        ("steps", '{"rosin": 5}', "did you mean 'resin'"),
        ("input_constraints", '[{"sum": ["resin"], "min": 2, "max": 1}]', "above max"),
    ],
)
def test_a_faulty_field_of_a_form_is_refused_at_once(service, field, text, words):
    form = {"name": "never", field: text}
    response = service.http.post("/distill", data=form, files={"file": ("t.csv", TABLE)})
    refused(response, 422, "invalid_input", words)


def test_labelled_failures_are_matched_as_a_local_model_matches_them(service):
    model = samples.mixture()
    x = pd.DataFrame([[20, 40, 40], [30, 30, 40]], [7, 8], samples.SHARES)
    for arguments, keywords in [
        ((x.assign(gloss=["failed", 2.0]),), {}),
        ((x, pd.Series([2.0, "failed"], [8, 7], name="gloss")), {}),
        ((x.assign(gloss=[None, 2.0]),), {"failed": pd.Series([False, True], [8, 7])}),
        ((x,), {"failed": True}),
    ]:
        service.client.observe(name := service.add(model), *arguments, **keywords)
        served, local = service.client.rows(name), model.observe(*arguments, **keywords).rows()
        assert (served, served["failed"][6]) == (local, True)
