"""A whole loop on the page, also behind a proxy's prefix and on PostgreSQL."""

import csv

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.service import samples
from tests.service.harness import Service
from tests.service.page.steps import assert_drawn, button, downloaded, region, start
from tests.service.proxy import behind_nginx


@pytest.fixture
def address(request, tmp_path):
    if request.param == "proxy":
        with behind_nginx(tmp_path) as (url, _):
            yield f"{url}/"
    elif request.param == "postgresql":
        with Service(database=request.getfixturevalue("postgres_url")) as service:
            yield service.url
    else:
        yield request.getfixturevalue("service").url


def sag(load):
    return np.cos(load) + 0.01 * np.sin(40 * load)


@pytest.mark.parametrize(
    "address",
    ["plain", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("proxy", "postgresql"))],
    indirect=True,
)
def test_from_a_table_to_a_suggestion_a_slip_and_back(page, address, tmp_path):
    table = tmp_path / "beams.csv"
    table.write_text("load,sag\n" + "".join(f"{x},{sag(x)}\n" for x in np.linspace(0, 5, 24)))
    page.goto(address)
    page.get_by_label("A table or a GP spec").set_input_files(table)
    expect(page.get_by_text("24 rows")).to_be_visible()
    name = start(page, Options={"kernel": "rbf", "auto_refit": False})
    expect(region(page, "Verdict")).to_contain_text("You can trust")
    assert_drawn(page)

    page.get_by_label("How many").fill("2")
    page.get_by_label("sag at most").fill("-0.5")
    button(page, "Suggest").click()
    expect(page.locator("[data-label='Within the limits']")).to_have_count(2)
    downloaded(page, "Download as CSV").save_as(table)
    rows = list(csv.DictReader(table.read_text("utf-8-sig").splitlines()))
    assert float(rows[0]["load"]) == pytest.approx(np.pi, abs=0.2)
    button(page, "Enter their results").click()
    expect(page.get_by_label("Result 1: sag")).to_be_focused()
    page.keyboard.type("-100\n")
    expect(page.get_by_text("press Forget beside it")).to_be_visible()
    expect(region(page, "Verdict")).to_contain_text("Use this model with care")
    expect(region(page, "Rows").get_by_role("row").nth(1)).to_contain_text("24 surprising")
    page.screenshot(path=tmp_path / "slip.png", full_page=True)
    expect(button(page, "Confirm row 24")).to_be_visible()
    button(page, "Forget row 24").click()
    expect(page.get_by_text("version 3, serving")).to_be_visible()
    expect(region(page, "Verdict")).to_contain_text("You can trust")

    with table.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {"sag": sag(float(row["load"]))} for row in rows)
    page.get_by_label("A table of results").set_input_files(table)
    expect(page.get_by_text("Recorded 2 rows")).to_be_visible()
    expect(region(page, "Rows")).to_contain_text("26 rows")
    page.get_by_label("A table of results").set_input_files(table)
    expect(page.get_by_text("Recorded 0 rows. Skipped 2 rows")).to_be_visible()
    expect(page.locator("code").first).to_contain_text(f"{address.rstrip('/')}/predict")
    assert downloaded(page, "Model file").suggested_filename == f"{name}-v4.distill"
    page.get_by_label("Every row is a new run").check()
    page.get_by_label("A table of results").set_input_files(table)
    expect(region(page, "Rows")).to_contain_text("28 rows")


@pytest.mark.slow
def test_a_mixture_with_steps_and_failed_runs(page, service):
    name = service.add(samples.mixture())
    page.goto(f"{service.url}/#/models/{name}")
    assert_drawn(page)
    expect(region(page, "Rows").get_by_role("row").nth(1)).to_contain_text("5 failed")
    card = region(page, "What should I try next?")
    expect(card).to_contain_text("resin 0 to 100 in steps of 2.5")
    expect(card).to_contain_text("It keeps resin + filler + solvent = 100.")
    button(page, "Predict").click()
    expect(page.get_by_text("or breaks a constraint")).to_be_visible()

    button(page, "Suggest").click()
    shares = [float(card.locator(f"[data-label={one}]").inner_text()) for one in samples.SHARES]
    assert (sum(shares), shares[0] % 2.5) == (pytest.approx(100, abs=1e-3), 0)
    button(page, "Enter their results").click()
    page.get_by_label("Result 1: gloss").fill("Failed")
    button(page, "Record the results").click()
    expect(region(page, "Rows").get_by_role("row").nth(1)).to_contain_text("6 failed")
