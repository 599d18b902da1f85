"""Starting a campaign, uploading a model file, and what a form may replace."""

import json

import pytest
from playwright.sync_api import expect

from tests.service import samples
from tests.service.harness import new_name
from tests.service.page.steps import PHONE, assert_fits, button, drop, region, start, tab_to

SPEC = json.dumps(samples.ONE_POINT)


def enter(page, owner, **values):
    for label, value in values.items():
        control = page.get_by_label(f"{owner}, {label.replace('_', ' ')}", exact=True)
        if value is True:
            control.check()
        elif control.evaluate("control => control.tagName") == "SELECT":
            control.select_option(label=value)
        else:
            control.fill(value)


def add(page, noun, number, name, **values):
    if number > 1:
        page.get_by_role("button", name=f"Add {noun}").click()
    enter(page, f"{noun.split()[1].title()} {number}", Name=name)
    enter(page, name, **values)


def assert_refused(page, words, control=None):
    button(page, "Create the campaign").click()
    expect(page.get_by_role("alert")).to_contain_text(words)
    if control:
        expect(page.get_by_label(control, exact=True)).to_be_focused()


def test_a_campaign_on_a_phone_keeps_its_goal_though_the_user_leaves(page, service):
    page.set_viewport_size(PHONE)
    page.goto(service.url)
    button(page, "Start a campaign").click()
    assert not any(box.input_value() for box in page.get_by_role("textbox").all())
    add(page, "a factor", 1, "resn", Lowest="0", Highest="80", Step="2,5")
    add(page, "a factor", 2, "filler", Lowest="0", Highest="70")
    add(page, "a factor", 3, "coats", Type="Whole number", Lowest="1", Highest="6")
    add(page, "a factor", 4, "rate", Lowest="1e-4", Highest="0.1", Logarithmic_scale=True)
    add(page, "a factor", 5, "<b>oven", Type="Levels", Levels="gas, small\n\n electric ")
    for _ in range(3):
        button(page, "Add a constraint").click()
    enter(page, "Constraint 1", resn=True, filler=True, Value="100")
    enter(page, "Constraint 2", Kind="One is at most another", This_factor="filler")
    enter(page, "Constraint 2", Is_at_most="resn")
    enter(page, "Constraint 3", Kind="A weighted sum", Weight_of_filler="0,5", Weight_of_coats="-2")
    enter(page, "Constraint 3", The_sum_is="At least", Value="3")
    enter(page, "Factor 1", Name="resin")
    add(page, "an output", 1, "gloss", Objective="Maximise")
    add(page, "an output", 2, "film", Objective="Hit a target", Target="55", At_most="70")
    add(page, "an output", 3, "held", Type="Pass/fail", Objective="No aim", At_least="0.8")
    page.get_by_label("Model name").fill(name := new_name())
    assert_fits(page)
    page.reload()
    expect(page.get_by_label("Constraint 1, resin")).to_be_checked()
    with page.expect_response("**/distill") as posted:
        button(page, "Create the campaign").click()
    job = posted.value.json()["id"]
    page.wait_for_url(lambda url: "#/" in url)
    page.goto(f"{service.url}/health")
    assert service.finished(job)["state"] == "succeeded"

    assert service.http.get(f"/models/{name}/goal").json() == {
        "minimize": [],
        "maximize": ["gloss"],
        "target": {"film": 55},
        "constraints": {"film": [None, 70], "held": [0.8, None]},
    }
    model = service.client.model(name)
    assert model["bounds"] == [[0, 80], [0, 70], [1, 6], [1e-4, 0.1], None]
    assert model["categories"] == {"<b>oven": ["gas, small", "electric"]}
    marks = [model[key] for key in ("steps", "integer", "log", "binary")]
    assert marks == [{"resin": 2.5}, ["coats"], ["rate"], ["held"]]
    assert [(one["sum"], one["min"], one["max"]) for one in model["input_constraints"]] == [
        ({"resin": 1, "filler": 1}, 100, 100),
        ({"filler": 1, "resin": -1}, None, 0),
        ({"filler": 0.5, "coats": -2}, 3, None),
    ]
    page.goto(f"{service.url}/#/jobs/{job}")
    expect(page).to_have_url(f"{service.url}/#/models/{name}")


@pytest.mark.slow
def test_a_campaign_by_keyboard_whose_errors_name_their_controls(page, service):
    page.set_viewport_size(PHONE)
    page.goto(service.url)
    tab_to(page, button(page, "Start a campaign"))
    page.keyboard.press("Enter")
    expect(page.get_by_label("Factor 1, Name")).to_be_focused()
    for keys, words, control in (
        ("heat", "heat, Lowest: type that end", "heat, Lowest"),
        ("20 C", 'heat, Lowest: "20 C" is not a number', "heat, Lowest"),
        ("20", "heat, Highest: type that end", "heat, Highest"),
        ("10", "heat, Highest: it must be above 20", "heat, Highest"),
        ("90", "Output 1, Name: type a name", "Output 1, Name"),
        ("yield", "yield, Objective: choose one", "yield, Objective"),
    ):
        page.keyboard.press("Control+A")
        page.keyboard.type(f"{keys}\n")
        expect(page.get_by_role("alert")).to_contain_text(words)
        expect(page.get_by_label(control, exact=True)).to_be_focused()
        expect(page.get_by_label(control, exact=True)).to_be_in_viewport()
    page.keyboard.type("Max")
    add(page, "a factor", 2, "time", Lowest="1", Highest="2,125")
    assert_refused(page, "What does the comma mean in 2,125 (time, Highest)")
    page.get_by_role("button", name="A decimal mark").click()
    button(page, "Add a constraint").click()
    enter(page, "Constraint 1", heat=True, time=True, Value="500")
    page.get_by_label("Model name").fill(name := new_name())
    assert_refused(page, "Constraints: no setting meets heat + time = 500")
    button(page, "Remove factor 2").click()
    assert_refused(page, "no numeric factor now", "Constraint 1, time (no longer there)")
    button(page, "Remove constraint 1").click()
    tab_to(page, button(page, "Create the campaign"))
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{service.url}/#/models/{name}")


@pytest.mark.slow
def test_a_model_file_replaces_only_the_version_that_was_agreed(page, service):
    name = new_name()
    file = {"name": f"{name}-v7.distill", "mimeType": "", "buffer": b"no model"}
    page.goto(service.url)
    page.get_by_label("a model file").set_input_files(file)
    button(page, "Upload the model").click()
    expect(page.get_by_role("alert")).to_contain_text("not a gp-distill model file")
    page.get_by_label("a model file").set_input_files(
        file | {"buffer": samples.alloys().to_bytes()}
    )
    expect(page.get_by_role("alert")).to_be_hidden()
    service.client.upload(samples.one_point(), name)
    button(page, "Upload the model").click()
    expect(page.get_by_role("alert")).to_contain_text("tick the box")
    page.get_by_label(f"Replace {name}").check()
    service.client.observe(name, [[1]], [0.5])
    button(page, "Upload the model").click()
    expect(page.get_by_role("alert")).to_contain_text("has changed since you ticked the box")
    expect(page.get_by_text(f"A model named {name}")).to_contain_text("its 1 observation")
    page.get_by_label(f"Replace {name}").check()
    button(page, "Upload the model").click()
    expect(page).to_have_url(f"{service.url}/#/models/{name}")
    assert service.client.model(name)["versions"] == [1, 2, 3]


@pytest.mark.slow
def test_neither_a_second_job_nor_a_withdrawn_tick_replaces_a_model(page, service):
    job = service.client.distill(samples.TWO_OUTPUTS[0], name := new_name(), **samples.ENDLESS)
    try:
        page.goto(service.url)
        drop(page, f"{name}.json", SPEC)
        button(page, "Start distilling").click()
        expect(page.get_by_role("alert")).to_contain_text("A job is already making")
    finally:
        job.cancel()
    service.client.upload(samples.one_point(), name)
    page.reload()
    page.get_by_label(f"Replace {name}").check()
    page.route("**/distill", lambda route: route.abort(), times=1)
    button(page, "Start distilling").click()
    expect(page.get_by_role("alert")).to_contain_text("did not answer")
    page.get_by_label(f"Replace {name}").uncheck()
    button(page, "Start distilling").click()
    expect(page.get_by_role("alert")).to_contain_text("was left as it is")
    assert len(service.client.jobs(name=name)) == 1


@pytest.mark.slow
def test_a_form_whose_job_has_succeeded_does_not_pass_for_a_new_one(page, service):
    page.goto(service.url)
    drop(page, f"{(name := new_name())}.json", SPEC)
    page.route("**/distill", lambda route: (route.fetch(), route.abort()), times=1)
    button(page, "Start distilling").click()
    expect(page.get_by_role("alert")).to_contain_text("did not answer")
    service.finished(service.client.jobs(name=name)[0].id)
    service.http.delete(f"/models/{name}")
    page.route("**/jobs/*", lambda route: route.abort(), times=1)  # The job's view learns nothing.
    button(page, "Start distilling").click()
    expect(page.get_by_text("This cannot be shown")).to_be_visible()
    assert service.finished(service.client.jobs(name=name)[0].id)["version"] == 2
    page.get_by_role("link", name="See all models").click()
    expect(region(page, "New model")).to_contain_text(f"{name} is ready")
    expect(button(page, "Start distilling")).to_be_hidden()


@pytest.mark.slow
def test_a_job_leads_to_the_serving_version_if_that_is_built_on_its_own(page, service):
    page.goto(service.url)
    drop(page, "gp.json", SPEC)
    name = start(page)
    expect(page).to_have_url(f"{service.url}/#/models/{name}")
    job = f"{service.url}/#/jobs/{service.client.jobs(name=name)[0].id}"
    service.client.observe(name, [[1]], [0.5])
    page.goto(job)
    expect(page.get_by_role("link", name="See the model")).to_have_attribute(
        "href", f"#/models/{name}"
    )
    service.client.upload(samples.one_point(), name, replace=True)
    page.reload()
    expect(page.get_by_role("link", name="See version 1")).to_be_visible()
    service.http.delete(f"/models/{name}")
    page.reload()
    expect(page.get_by_text("has since been deleted")).to_be_visible()
