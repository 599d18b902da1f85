"""The form for a new model loses nothing, and starts only what was seen."""

import io
import json
import os

import numpy as np
import openpyxl
import pytest
from playwright.sync_api import expect

from tests.service import samples
from tests.service.harness import new_name
from tests.service.page.steps import button, column, drop, region, start

X = np.linspace(0.5, 3, 12).round(3).tolist()
TABLE = "load,e1,e2,sag,wear\n" + "".join(
    f"{x},0.1,0.{i % 2 + 3},{x * x},{9 - x}\n" for i, x in enumerate(X)
)


def give(page, name, role):
    page.get_by_label(f"Role of {name}").select_option(label=role)
    expect(page.get_by_text("Reading ")).to_be_hidden()


def role(page, name):
    return page.get_by_label(f"Role of {name}").locator(":checked")


def test_two_targets_with_their_noises_and_marks_outlast_a_reload(page, service):
    page.goto(service.url)
    drop(page, "beams.csv", TABLE)
    give(page, "sag", "Target")
    expect(role(page, "wear")).to_have_text("Target")
    for name, target in (("e1", "wear"), ("e2", "sag")):
        give(page, name, "Noise std")
        page.get_by_label(f"Target of {name}").select_option(label=f"of {target}")
        if name == "e1":
            expect(page.get_by_role("alert")).to_contain_text("Give each target a noise column")
    expect(page.get_by_role("alert")).to_be_hidden()
    page.get_by_label("Log: load").check()
    page.get_by_label("Model name").fill(name := new_name())
    page.reload()
    expect(page.get_by_label("Log: load")).to_be_checked()
    expect(page.get_by_label("Model name")).to_have_value(name)
    button(page, "Start distilling").click()
    expect(page.get_by_role("heading", name=name, exact=True)).to_be_focused()
    model, rows = service.client.model(name), service.client.rows(name)
    noise = dict(zip(model["outputs"], np.round(rows["noise_variance"][0], 6), strict=True))
    assert (model["log"], noise) == (["load"], {"sag": 0.09, "wear": 0.01})


def test_another_sheet_keeps_the_roles_and_starts_nothing(page, service, tmp_path):
    book = openpyxl.Workbook()
    for sheet, names in ((book.active, "abcd"), (book.create_sheet("later"), "abc")):
        for row in [list(names), *([x, x * x, 1 / x, 5 * x][: len(names)] for x in X)]:
            sheet.append(row)
    book.save(file := io.BytesIO())
    (tmp_path / f"{(name := new_name())}.xlsx").write_bytes(file.getvalue())
    page.goto(service.url)
    page.get_by_label("A table or a GP spec").set_input_files(tmp_path / f"{name}.xlsx")
    give(page, "b", "Target")
    page.get_by_text("More settings", exact=True).click()
    page.get_by_label("Sheet").fill("later")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The choices for d were dropped")).to_be_visible()
    expect(role(page, "b")).to_have_text("Target")
    page.get_by_label("Sheet").fill("Sheet")
    button(page, "Start distilling").click()
    expect(page.get_by_role("alert")).to_contain_text("Check its columns")
    expect(column(page, "d")).to_be_visible()
    assert service.client.jobs(name=name) == []


def test_a_model_is_replaced_only_on_request_and_a_repeat_makes_one_job(page, service):
    name = service.add(samples.one_point().observe(1, 0.5))
    page.goto(service.url)
    drop(page, f"{name}.json", json.dumps(samples.ONE_POINT))
    expect(page.get_by_text(f"A model named {name} exists")).to_contain_text("its 1 observation")
    button(page, "Start distilling").click()
    expect(page.get_by_role("alert")).to_contain_text("Choose another name")
    assert service.client.jobs(name=name) == []
    page.get_by_label(f"Replace {name}").check()
    page.route("**/distill", lambda route: (route.fetch(), route.abort()), times=1)
    button(page, "Start distilling").click()
    expect(page.get_by_role("alert")).to_contain_text("did not answer")
    page.reload()
    expect(page.get_by_label(f"Replace {name}")).to_be_checked()
    button(page, "Start distilling").click()
    expect(page.get_by_role("heading", name=name).first).to_be_focused()
    assert len(service.client.jobs(name=name)) == 1


def test_advice_names_the_pages_controls_and_a_file_that_has_changed(page, service, tmp_path):
    (path := tmp_path / "t.csv").write_text(TABLE.replace("e2", "sem"))
    page.goto(service.url)
    page.get_by_label("A table or a GP spec").set_input_files(path)
    expect(page.get_by_text("choose another role for it, or press Confirm")).to_be_visible()
    assert "`" not in region(page, "New model").inner_text()
    button(page, "Confirm e1").click()
    expect(page.get_by_text("or press Confirm")).to_be_hidden()
    give(page, "sem", "Ignored")
    path.write_text(TABLE + "4,0.1,0.3,16,5\n")
    os.utime(path, (0, 10**9))
    start(page)
    expect(page.get_by_role("alert")).to_contain_text("t.csv has changed")
    page.get_by_label("A table or a GP spec").set_input_files(path)
    expect(column(page, "load")).to_contain_text("0.5 to 4")


def test_a_jobs_curve_outlasts_a_reload(page, service):
    job = service.client.distill(samples.TWO_OUTPUTS[0], new_name(), **samples.ENDLESS)
    try:
        page.goto(f"{service.url}/#/jobs/{job.id}")
        expect(page.get_by_text("Latest:")).to_be_visible()
        button(page, "Cancel the job").click()
        expect(page.get_by_role("heading", name="Progress")).to_be_focused()
    finally:
        job.cancel()
    stages = page.get_by_role("listitem").all_text_contents()
    page.reload()
    expect(page.get_by_text("Latest:")).to_be_visible()
    assert page.get_by_role("listitem").all_text_contents() == stages != []


def test_chosen_logarithms_can_be_turned_off_and_an_output_marked_as_pass_or_fail(page, service):
    page.goto(service.url)
    rows = "".join(f"{10**u},{int(u > -3)}\n" for u in np.linspace(-6, -1, 30))
    drop(page, "rates.csv", f"rate,held\n{rows}")
    page.get_by_label("Pass/fail: held").check()
    page.get_by_text("More settings", exact=True).click()
    page.get_by_label("Logarithms").select_option(label="Only the marked columns")
    name = start(page)
    expect(page.get_by_role("heading", name=name, exact=True)).to_be_focused()
    expect(page.get_by_text("the probit of the probability")).to_be_visible()
    model = service.client.model(name)
    assert (model["log"], model["binary"]) == ([], ["held"])


def test_roles_hold_while_an_error_shows_and_an_inputs_codes_stay_missing(page, service):
    rows = (f"{x},{-999 if i < 2 else i / 7},0.{i + 1},{x * x},{9 - x}\n" for i, x in enumerate(X))
    page.goto(service.url)
    drop(page, "t.csv", "load,mean,err,sag,wear\n" + "".join(rows))
    expect(page.get_by_role("alert")).to_contain_text("give it the role Noise std")
    for name, shown in (("load", "Input"), ("err", "Undecided"), ("wear", "Target")):
        expect(role(page, name)).to_have_text(shown)
    give(page, "sag", "Target")
    give(page, "err", "Noise std")
    give(page, "mean", "Input")
    expect(page.get_by_text("-999, in 2 rows, was taken as missing")).to_be_visible()
    expect(page.get_by_text(": 10 rows")).to_be_visible()
    expect(role(page, "wear")).to_have_text("Target")


@pytest.mark.slow
def test_bounds_steps_constraints_and_options_need_no_json(page, service):
    page.goto(service.url)
    rows = (f"{x},{i % 4},2024-01-{i * 5 % 12 + 10},{x * x}\n" for i, x in enumerate(X))
    drop(page, "t.csv", "load,gap,day,sag\n" + "".join(rows))
    page.get_by_text("Bounds, steps and constraints").click()
    typed = {"load, Highest": "4,5", "gap, Step": "0.5", "day, Lowest": "2024-01-01"}
    for label, text in (typed | {"sag, Lowest": "0", "gap, Lowest": "7"}).items():
        page.get_by_label(label).fill(text)
    button(page, "Add a constraint").click()
    for name in ("load", "gap"):
        page.get_by_label(f"Constraint 1, {name}").check()
    page.get_by_label("The sum is").select_option(label="At most")
    page.get_by_label("Constraint 1, Value").fill("7")
    page.get_by_text("More settings", exact=True).click()
    page.get_by_label("Outliers").select_option(label="Keep every row")
    page.reload()
    start(page)
    expect(page.get_by_role("alert")).to_contain_text("Lowest and Highest of 'gap'")
    page.get_by_label("gap, Lowest").fill("")
    name = start(page, Options={"kernel": "rbf"})
    expect(page).to_have_url(f"{service.url}/#/models/{name}")
    model = service.client.model(name)
    assert (model["bounds"][0][1], model["bounds"][2][0]) == (4.5, 19723)
    assert (model["steps"], model["options"]["robust"]) == ({"gap": 0.5}, False)
    assert model["input_constraints"][0]["max"] == 7
    assert service.client.predict(name, [-5, 1, "2024-01-12"]).quantile(0.001).item() >= 0


@pytest.mark.slow
def test_each_remedy_names_what_is_on_the_page(page, service):
    page.goto(service.url)
    for text, remedy in (
        ("load,sag\n", "press Start a campaign"),
        ("load,sag\n1,\n2,\n", "fill in the results, or set the output's role to Target"),
        ("a,a,y\n1,2,3\n4,5,7\n", "rename or delete one of them"),
        ("load,sag\n1,1.2 ± 0.1\n2,1.5 ± 0.1\n", "headed 'sag sem'"),
    ):
        drop(page, "t.csv", text)
        expect(page.get_by_role("alert")).to_contain_text(remedy)
