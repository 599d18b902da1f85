"""A model's view never shows one thing as another."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

import distill
from tests.service import samples
from tests.service.page.steps import assert_drawn, assert_fits, button, region

LEVELS = [f"a long name of alloy {i}" for i in range(9)]


@pytest.fixture(scope="module")
def mixed():
    rng = np.random.default_rng(0)
    x = {
        "load": rng.uniform(1234.5678, 98765.4321, 18),
        "day": np.datetime64("2024-01-01") + rng.integers(90, size=18),
        "wet": np.arange(18) % 2 == 0,
        "alloy": LEVELS * 2,
    }
    data = distill.Dataset(x, {"sag": x["load"] / 1e4, "wear": x["load"] ** 0.5})
    return samples.quietly(distill.train, data, kernel="rbf")


def test_the_point_form_takes_its_own_hints(page, service, mixed):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{service.url}/#/models/{service.add(mixed)}")
    form = region(page, "Try a point")
    expect(form.locator("small")).to_have_count(3)
    hints = [hint.split(" to ") for hint in form.locator("small").all_text_contents()]
    assert "\u202f" in hints[0][1]
    for values in (*zip(*hints, strict=True), ("50,000.5", "2024-02-01", "TRUE")):
        for box, value in zip(form.get_by_role("textbox").all(), values, strict=True):
            box.fill(value)
        button(page, "Predict").click()
        expect(form.locator("[data-label=Mean]")).to_have_count(2)
        expect(form.get_by_text("outside the bounds")).to_be_hidden()
    assert float(form.locator("[data-label=Mean]").first.inner_text()) == pytest.approx(5, abs=0.1)

    load, plots = form.get_by_label("load"), region(page, "Teacher and student")
    load.fill("5o")
    button(page, "Plot through this point").click()
    expect(form.get_by_role("alert")).to_contain_text('load: "5o"')
    load.fill("1e6")
    button(page, "Plot through this point").click()
    expect(plots.get_by_text("Your point is outside the bounds")).to_be_visible()
    plots.get_by_role("combobox", name="Output").select_option(label="wear")
    plots.get_by_role("combobox", name="Along").select_option(label="alloy")
    expect(region(page, "Standard deviation")).to_contain_text("Of wear")
    assert_drawn(page)


def test_an_earlier_answer_that_arrives_last_is_dropped(page, service):
    page.goto(f"{service.url}/#/models/{service.add(samples.one_point())}")
    form, held = region(page, "Try a point"), []
    page.route("**/predict", lambda route: held.append(route), times=1)
    for value in ("0", "99"):
        form.get_by_role("textbox").fill(value)
        page.keyboard.press("Enter")
    expect(form.get_by_text("outside the bounds")).to_be_visible()
    with page.expect_response("**/predict") as late:
        held[0].continue_()
    late.value.finished()
    page.evaluate("new Promise(requestAnimationFrame)")
    expect(form.get_by_text("outside the bounds")).to_be_visible()


def test_among_many_versions_the_serving_one_is_listed_and_lines_ask_the_one_shown(page, service):
    name = service.add(samples.one_point())
    page.goto(service.url)
    expect(page.get_by_role("heading", name="Models")).to_be_visible()
    for _ in range(12):
        service.client.observe(name, [0.0], [0.8])
    page.goto(f"{service.url}/#/models/{name}/13")
    expect(page.locator("code").last).to_contain_text("version=13")
    service.client.serve(name, 1)
    page.reload()
    versions = region(page, "Versions")
    expect(versions.get_by_role("row").last).to_contain_text(re.compile("Version 1.*serving"))
    service.client.delete_version(name, 12)
    button(page, "Serve version 12").click()
    expect(versions.get_by_role("alert")).to_be_in_viewport()
    versions.get_by_role("button", name="Show more").click()
    expect(versions.get_by_role("heading")).to_be_focused()


def test_the_home_page_follows_other_programs_and_keeps_the_focus(page, service):
    service.client.upload(samples.one_point(), "0-first")
    page.goto(service.url)
    page.get_by_role("link", name="0-first").focus()
    service.client.upload(samples.one_point(), "0-later")
    expect(page.get_by_role("link", name="0-later")).to_be_visible()
    expect(page.get_by_role("link", name="0-first")).to_be_focused()


def test_averages_are_called_so_and_plots_follow_the_theme(page, service):
    spec = samples.ONE_POINT | {"x": [[0], [0], [1], [2]], "y": [1, 2, 1, 0]}
    page.goto(f"{service.url}/#/models/{service.add(samples.quietly(distill.train, spec))}")
    expect(page.get_by_text("Average of the rows there")).to_be_visible()
    assert_drawn(page)
    light = page.locator("canvas").first.evaluate("canvas => canvas.toDataURL()")
    page.emulate_media(color_scheme="dark")
    while page.locator("canvas").first.evaluate("canvas => canvas.toDataURL()") == light:
        assert page.evaluate("performance.now()") < 60_000
    assert_fits(page)
