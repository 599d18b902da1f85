"""A whole loop on the page, also behind a proxy's prefix and on PostgreSQL."""

import csv
from decimal import Decimal

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.service import samples
from tests.service.harness import Service
from tests.service.page.steps import assert_drawn, button, cells, downloaded, record, region, start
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
    assert page.url.endswith(f"#/models/{name}")

    page.get_by_label("How many").fill("3")
    page.get_by_label("Aim for sag").select_option(label="Minimise")
    page.get_by_label("sag at most").fill("-0.5")
    button(page, "Suggest").click()
    trials, rows = region(page, "Open trials"), region(page, "Rows")
    expect(trials.get_by_text("within the limits")).to_have_count(3)
    assert float(cells(trials, "load").first.inner_text()) == pytest.approx(np.pi, abs=0.2)
    page.get_by_label("Trial 1: sag", exact=True).fill("-100")
    page.keyboard.press("Enter")
    expect(trials).to_contain_text("Trial 1, now row 24: 'sag' = -100 lies")
    expect(region(page, "Verdict")).to_contain_text("Use this model with care")
    expect(rows.get_by_role("row").nth(1)).to_contain_text("24 surprising")
    expect(button(page, "Confirm row 24")).to_be_visible()
    button(page, "Forget row 24").click()
    button(page, "Forget it").click()
    expect(page.get_by_text("version 3, serving")).to_be_visible()
    expect(region(page, "Verdict")).to_contain_text("You can trust")
    assert page.url.endswith(f"#/models/{name}")

    downloaded(page, "Download as CSV").save_as(table)
    planned = list(csv.DictReader(table.read_text("utf-8-sig").splitlines()))
    with table.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(planned[0]))
        writer.writeheader()
        writer.writerows(row | {"sag": sag(float(row["load"]))} for row in planned)
    page.get_by_label("A table of results").set_input_files(table)
    expect(page.get_by_text("closes trial 3")).to_be_visible()
    button(page, "Add 2 rows").click()
    expect(rows).to_contain_text("26 rows")
    expect(trials.get_by_text("None is open")).to_be_visible()
    page.get_by_label("A table of results").set_input_files(table)
    expect(page.get_by_text("0 rows to add, 2 to skip")).to_be_visible()
    expect(page.locator("code").first).to_contain_text(f"{address.rstrip('/')}/predict")
    assert downloaded(page, "Model file").suggested_filename == f"{name}-v4.distill"


@pytest.mark.slow
def test_a_mixture_with_steps_and_failed_runs(page, service):
    name = service.add(samples.mixture())
    page.goto(f"{service.url}/#/models/{name}")
    assert_drawn(page)
    expect(region(page, "Rows").get_by_role("row").nth(1)).to_contain_text("5 failed")
    card = region(page, "What should I try next?")
    expect(card).to_contain_text("resin 0 to 100 in steps of 2.5")
    expect(card).to_contain_text("It keeps resin + filler + solvent = 100.")

    page.get_by_label("How many").fill("3")
    button(page, "Suggest").click()
    expect(card.get_by_role("alert")).to_contain_text("Choose an objective")
    page.get_by_label("Aim for gloss").select_option(label="Minimise")
    button(page, "Suggest").click()
    trials = region(page, "Open trials")
    expect(cells(trials, "resin")).to_have_count(3)
    shown = [cells(trials, share).all_inner_texts() for share in samples.SHARES]
    for point, trial in zip(zip(*shown, strict=True), service.client.trials(name), strict=True):
        assert sum(map(Decimal, point)) == 100
        assert Decimal(point[0]) % Decimal("2.5") == 0
        assert all(Decimal(share) % Decimal("0.1") == 0 for share in point)
        assert list(map(float, point)) == list(trial.x.values())
    record(page, "Open trials", {"Trial 1: gloss": "Failed"})
    expect(region(page, "Rows").get_by_role("row").nth(1)).to_contain_text("6 failed")
