"""The page and the one-file report, in Chromium."""

import json
import re
import subprocess
import sys

import numpy as np
import onnxruntime
from playwright.sync_api import expect

import distill
from distill.hosting import HostedModel
from service.page.report import render
from tests.service import samples
from tests.service.harness import Service, environment, new_name
from tests.service.page import awkward
from tests.service.page.awkward import LEVELS, OUTPUT, QUOTES, SCRIPT
from tests.service.page.steps import (
    PHONE,
    assert_drawn,
    assert_fits,
    button,
    column,
    downloaded,
    drop,
    region,
    start,
    tab_to,
)

TOKEN = "the-token-of-the-page"


def test_from_a_table_to_a_prediction_by_keyboard_on_a_phone(page, service):
    x = np.linspace(0, 3, 30)
    rows = [f"{i},{a:.3f},{np.sin(a):.3f},{i % 4},{'ab'[i % 2]}" for i, a in enumerate(x)]
    content = "\n".join([f"id,{SCRIPT},sag,shelf,batch", *rows]).encode()
    file = {"name": "Träger 1.csv", "mimeType": "text/csv", "buffer": content}
    # Early, since a key that is pressed at once can open the dialog before Playwright listens.
    page.on("filechooser", lambda chooser: chooser.set_files(file))
    page.set_viewport_size(PHONE)
    page.goto(service.url)
    tab_to(page, page.get_by_label("A table or a GP spec"))
    page.keyboard.press("Space")

    # The last column is text, so there is no target until one is chosen.
    expect(page.get_by_role("alert")).to_contain_text("'batch' holds text")
    expect(button(page, "Start distilling")).to_be_disabled()
    tab_to(page, page.get_by_label("Role of sag"))
    page.keyboard.press("t")
    expect(page.get_by_text("30 rows", exact=False)).to_be_visible()
    expect(page.get_by_label("Role of sag")).to_be_focused()
    expect(page.get_by_label("Role of id").locator(":checked")).to_have_text("Ignored")
    expect(column(page, SCRIPT)).to_contain_text("numbers, 0 to 3")
    expect(column(page, "batch")).to_contain_text("2 levels")
    tab_to(page, page.get_by_label("Role of shelf"))
    page.keyboard.press("End")
    expect(column(page, "shelf")).not_to_contain_text("numbers")
    assert_fits(page)
    expect(page.get_by_label("Model name")).to_have_value("Trager-1")
    tab_to(page, page.get_by_label("Model name"))
    page.keyboard.type(name := new_name())
    tab_to(page, page.get_by_text("More settings", exact=True))
    page.keyboard.press("Enter")
    tab_to(page, page.get_by_label("Options"))
    page.keyboard.type('{"kernel": "rbf"}\n')

    expect(page.get_by_role("heading", name=name, exact=True)).to_be_focused()
    assert service.client.model(name)["inputs"] == [SCRIPT, "batch"]
    expect(region(page, "Verdict")).to_contain_text(re.compile("You can trust.*kept whole"))
    expect(region(page, "Training curve")).to_contain_text("no curve")
    assert_drawn(page)
    tab_to(page, page.get_by_role("img", name=f"sag along {SCRIPT}"))
    page.keyboard.press("ArrowRight")
    expect(page.get_by_text(f"{SCRIPT} = 0: teacher")).to_be_visible()
    tab_to(page, region(page, "Try a point").get_by_label(SCRIPT))
    page.keyboard.type("1.2\n")
    mean = float(region(page, "Try a point").locator("[data-label=Mean]").inner_text())
    assert abs(mean - service.client.predict(name, [1.2, "a"]).mean.item()) < 1e-3
    assert abs(mean - np.sin(1.2)) < 0.01
    assert_fits(page)


def test_a_misread_header_is_mended_by_its_encoding(page, service):
    rows = [f"{a:.3f},{np.sin(a):.3f}" for a in np.linspace(0, 3, 12)]
    content = "\n".join(["siła,ugięcie", *rows]).encode("cp1250")
    page.goto(service.url)
    file = {"name": "belka.csv", "mimeType": "text/csv", "buffer": content}
    page.get_by_label("A table or a GP spec").set_input_files(file)
    expect(page.get_by_text("read as Windows-1252")).to_be_visible()
    page.get_by_label("Role of ugiêcie").select_option(label="Ignored")
    page.get_by_text("More settings", exact=True).click()
    page.get_by_label("Encoding").fill("cp1250")
    page.keyboard.press("Tab")
    expect(column(page, "siła")).to_contain_text("numbers, 0 to 3")
    expect(page.get_by_text("read as Windows-1252")).to_be_hidden()
    name = start(page, Options={"kernel": "rbf"})
    expect(page.get_by_role("heading", name=name, exact=True)).to_be_focused()
    assert service.client.model(name)["outputs"] == ["ugięcie"]


def test_a_job_fails_and_another_is_watched_and_cancelled(page, service):
    page.goto(service.url)
    drop(page, "scan.pdf", "%PDF-1.7")
    expect(page.get_by_role("alert")).to_contain_text("save the table as CSV")
    check = {"x": [[0.0]], "mean": [5.0], "variance": [0.2]}
    drop(page, "wrong.json", json.dumps({**samples.ONE_POINT, "check": check}))
    name = start(page)
    expect(page.get_by_role("alert")).to_contain_text("does not reproduce its own check")
    expect(button(page, "Cancel the job")).to_be_hidden()
    page.get_by_role("link", name="start again").click()
    expect(page.get_by_label("Model name")).to_have_value(name)

    drop(page, "gp.json", json.dumps(samples.TWO_OUTPUTS[0]))
    expect(page.get_by_text("a GP spec on 12 points")).to_be_visible()
    start(page, Options={"efort": "fast"})
    expect(page.get_by_role("alert")).to_contain_text("did you mean 'effort'")

    name = start(page, Options=samples.ENDLESS | {"width": 16})
    try:
        expect(page.get_by_role("listitem").last).to_have_text("training the network")
        expect(page.get_by_text("Latest:")).to_be_visible()
        button(page, "Cancel the job").click()
        expect(page.get_by_text("The job was cancelled")).to_be_visible()
        assert [job.state for job in service.client.jobs(name=name)] == ["cancelled"]
    finally:
        for job in service.client.jobs(name=name, state="running"):
            job.cancel()
    assert_drawn(page, 1)


def test_the_example_can_be_read(page, service):
    page.goto(service.url)
    button(page, "Try an example").click()
    expect(page.get_by_text("600 rows")).to_be_visible()
    page.get_by_label("Role of id").select_option(label="Input")
    expect(page.get_by_text("numbers, 1 to 600")).to_be_visible()


def test_with_a_token_and_text_that_stays_text(page, tmp_path):
    model = awkward.hostile()
    with Service(data=tmp_path / "data", workers=0, token=TOKEN, predict_token="p" * 20) as service:
        page.goto(service.url)
        for wrong, cause in (("wrøng", "is wrong"), ("p" * 20, "may only predict")):
            expect(page.get_by_label("Token")).to_be_focused()
            page.keyboard.type(f"{wrong}\n")
            expect(page.get_by_role("alert")).to_contain_text(cause)
        page.keyboard.type(f"{TOKEN}\n")
        expect(page.get_by_text("No models yet")).to_be_visible()

        name = service.add(model)
        page.reload()
        page.get_by_role("link", name=name).click()
        expect(page.get_by_text(f"{OUTPUT} from {SCRIPT}, {QUOTES}, __proto__, 2")).to_be_visible()
        for label in awkward.NAMES:
            page.get_by_label("Along").first.select_option(label=label)
            expect(page.get_by_role("img", name=f"along {label}")).to_be_visible()
            assert_drawn(page)
        assert page.locator("main script, main img, main b").count() == 0

        form = region(page, "Try a point")
        form.get_by_role("combobox").select_option(label=LEVELS[1])
        form.get_by_label(SCRIPT).fill("1e0")
        expected = model.predict([1, LEVELS[1], 0.5, 7]).mean
        form.get_by_label("__proto__").fill("half")
        button(page, "Predict").click()
        expect(form.get_by_role("alert")).to_contain_text('"half"')
        form.get_by_label("__proto__").fill("0.5")
        curl, python = form.locator("code").all_text_contents()
        assert TOKEN not in page.content()

        def run(*command):
            return subprocess.check_output(command, env=environment(token=TOKEN), text=True)

        assert json.loads(run("sh", "-c", curl))["mean"] == expected.tolist()
        assert run(sys.executable, "-c", python).startswith(str(expected))
        button(page, "Plot through this point").click()
        expect(
            page.get_by_text(f"your point: {SCRIPT} = 1, {QUOTES} = {LEVELS[1]}")
        ).to_be_visible()

        file = downloaded(page, "Model file")
        assert file.suggested_filename == f"{name}-v1.distill"
        assert distill.load(file.path()).predict([1, LEVELS[1], 0.5, 7]).mean == expected
        session = onnxruntime.InferenceSession(downloaded(page, "ONNX").path())
        assert np.allclose(session.run(["mean"], {"x": [[1, 1, 0.5, 7]]})[0], expected)
        for label, x in (("ONNX of the mean", np.float64), ("ONNX in float32", np.float32)):
            session = onnxruntime.InferenceSession(downloaded(page, label).path())
            mean = session.run(["mean"], {"x": np.array([[1, 1, 0.5, 7]], x)})[0]
            assert np.allclose(mean, expected, atol=1e-2)
        assert "_gradient(const double *x" in downloaded(page, "C source").path().read_text()
        downloaded(page, "This report").save_as(tmp_path / "report.html")

        button(page, "Forget token").click()
        page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Check that gp-distill serve is running")

    page.goto((tmp_path / "report.html").as_uri())
    expect(page.get_by_text(f"{OUTPUT} from {SCRIPT}, {QUOTES}, __proto__, 2")).to_be_visible()
    assert_drawn(page)
    assert page.locator("script").count() == 3


def test_a_bad_version_says_so_and_is_rolled_back(page, service):
    name = service.add(samples.two_outputs())
    service.client.upload(samples.unfaithful(), name)
    page.goto(f"{service.url}/#/models/{name}")
    expect(region(page, "Verdict")).to_contain_text("Do not trust this model")
    assert_drawn(page, 4)
    button(page, "Roll back to version 1").click()
    expect(page.get_by_text("version 1, serving")).to_be_visible()
    assert service.client.model(name)["serving"] == 1
    region(page, "Teacher and student").get_by_role("combobox", name="Output").select_option(
        label="=drag"
    )
    expect(page.get_by_role("img", name="=drag along")).to_be_visible()
    region(page, "Try a point").get_by_role("textbox").first.fill("50")
    button(page, "Predict").click()
    expect(page.get_by_text("outside the bounds, where")).to_be_visible()

    page.get_by_role("link", name="Version 2").click()
    expect(page.get_by_text("version 2, not serving")).to_be_visible()
    expect(page.locator("code").first).to_contain_text('"version": 2')
    page.goto(f"{service.url}/#/models/{name}/9")
    expect(page.get_by_role("alert")).to_contain_text("has no version 9")


def test_a_date_as_the_only_input(page, service):
    page.goto(f"{service.url}/#/models/{service.add(awkward.dated())}")
    expect(region(page, "Verdict")).to_contain_text("too few rows")
    assert_drawn(page)
    page.get_by_role("img", name="level along day").press("ArrowRight")
    expect(page.get_by_text("day = 2023-12-29")).to_be_visible()
    day = region(page, "Try a point").get_by_role("textbox")
    expect(day).to_have_value("2024-02-07")
    day.fill("2024-02-01")
    button(page, "Predict").click()
    mean = float(page.locator("[data-label=Mean]").inner_text())
    assert abs(mean - awkward.dated().predict(["2024-02-01"]).mean.item()) < 1e-3


def test_one_file_with_many_inputs_on_a_phone(page, tmp_path):
    (tmp_path / "report.html").write_text(render(HostedModel.of(awkward.wide()), SCRIPT), "utf-8")
    page.set_viewport_size(PHONE)
    page.goto((tmp_path / "report.html").as_uri())
    expect(page).to_have_title(f"{SCRIPT} - gp-distill")
    expect(page.get_by_text("No input changes the mean")).to_be_visible()
    for label in ("x29", "x0"):
        page.get_by_role("combobox").select_option(label=label)
        assert_drawn(page)
