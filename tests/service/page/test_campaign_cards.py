"""The cards of a campaign, with reloads, a second browser, and other callers of the service."""

import csv
import re

import numpy as np
import pytest
from playwright.sync_api import expect

import distill
from tests.service import samples
from tests.service.page.steps import PHONE, assert_fits, button, cells, downloaded, record, region

API_WORDS = re.compile(r"`|\b(x|y|bounds|constraints|target)\[|/models/|More settings|Ignored")


@pytest.fixture
def name(service):
    return service.add(samples.coating())


@pytest.fixture
def url(service, name):
    return f"{service.url}/#/models/{name}"


def added_rows(service, name):
    rows = service.client.rows(name)
    return [[*x, *y] for x, y in zip(rows["x"][7:], rows["y"][7:], strict=True)]


def type_row(page, number, *values):
    button(page, "Add a row").click()
    for column, value in zip(("dose", "heat", "gloss", "cost"), values, strict=False):
        page.get_by_label(f"Result {number}: {column}", exact=True).fill(value)


@pytest.mark.slow
def test_two_browsers_share_the_goal_and_the_trials(new_page, service, name, url):
    page, other = new_page(), new_page()
    page.goto(url)
    other.goto(url)
    page.get_by_label("Aim for gloss").select_option(label="Hit a target")
    page.get_by_label("Target for gloss").fill("55,5")
    page.get_by_label("cost at most").fill("9")
    page.get_by_label("How many").fill("4")
    button(page, "Suggest").click()
    expect(cells(region(other, "Open trials"), "dose")).to_have_count(4)
    expect(other.get_by_label("Target for gloss")).to_have_value("55.5")
    assert service.client.goal(name) == {
        "target": {"gloss": 55.5},
        "constraints": {"cost": [None, 9]},
    }
    planned = [list(trial.x.values()) for trial in service.client.trials(name)]
    shown = cells(region(other, "Open trials"), "dose").all_inner_texts()
    assert [float(dose) for dose in shown] == [x[0] for x in planned]
    assert all(re.fullmatch(r"\d(\.\d\d?)?", dose) for dose in shown)

    other.get_by_label("Trial 1: gloss", exact=True).fill("54.25")
    other.get_by_label("Trial 4: gloss", exact=True).fill("53")
    page.get_by_label("Trial 1: gloss", exact=True).fill("54.5")
    page.get_by_label("Trial 2: failed").check()
    button(page, "Change the settings of trial 1").click()
    page.get_by_label("Trial 1: dose").fill("1.75")
    page.reload()
    record(page, "Open trials")
    expect(page.get_by_role("alert")).to_contain_text("Trial 1: nothing is typed for cost")
    button(page, "Record it as it is").click()
    expect(page.get_by_text("Recorded 2 rows")).to_be_visible()
    assert added_rows(service, name) == [
        [1.75, planned[0][1], 54.5, None],
        [*planned[1], None, None],
    ]
    assert service.client.rows(name)["failed"][7:] == [False, True]

    expect(other.get_by_text("what you typed is not stored: gloss 54.25")).to_be_visible()
    expect(other.get_by_label("Trial 4: gloss", exact=True)).to_have_value("53")
    expect(other.get_by_label("Trial 4: gloss", exact=True)).to_be_focused()
    button(page, "Abandon trial 3").click()
    button(page, "Abandon it").click()
    expect(cells(region(page, "Open trials"), "dose")).to_have_count(1)
    assert [trial.id for trial in service.client.trials(name)] == [4]


@pytest.mark.parametrize("arrives", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_lost_answer_stores_no_row_twice(page, service, name, url, arrives):
    def lose(route):
        if arrives:
            route.fetch()
        route.abort()

    page.goto(url)
    page.route("**/observe", lose, times=1)
    type_row(page, 1, "1.25", "45", "56", "3.4")
    record(page, "New results")
    expect(page.get_by_text("It is not known whether the service stored Result 1")).to_be_visible()
    page.reload()
    expect(page.get_by_label("Result 1: gloss", exact=True)).to_be_disabled()
    type_row(page, 2, "3", "50", "53", "7")
    type_row(page, 3, "2")
    record(page, "New results")
    expect(page.get_by_text("Recorded 2 rows")).to_be_visible()
    assert added_rows(service, name) == [[1.25, 45, 56, 3.4], [3, 50, 53, 7]]
    expect(page.get_by_label("Result 3: dose")).to_have_value("2")


@pytest.mark.slow
def test_a_german_browser_asks_what_a_mark_means(new_page, service, name, url):
    page = new_page(locale="de-DE")
    page.goto(url)
    type_row(page, 1, "2,125", "40", "51,5", "5.125")
    record(page, "New results")
    expect(page.get_by_role("alert")).to_contain_text("comma mean in 2,125 (Result 1: dose)")
    button(page, "A decimal mark: about 2").click()
    button(page, "A decimal mark: about 5").click()
    expect(page.get_by_text("Recorded 1 row")).to_be_visible()
    assert added_rows(service, name) == [[2.125, 40, 51.5, 5.125]]

    page.get_by_label("Aim for gloss").select_option(label="Maximise")
    page.get_by_label("cost at most").fill("2,125")
    button(page, "Save the goal").click()
    button(page, "Thousands: 2125").click()
    expect(page.get_by_text("This goal is stored")).to_be_visible()
    assert service.client.goal(name)["constraints"] == {"cost": [None, 2125]}


@pytest.mark.slow
def test_the_page_follows_the_serving_version(new_page, service, name, url):
    page, pinned = new_page(), new_page()
    page.goto(url)
    pinned.goto(f"{url}/1")
    expect(pinned.get_by_text("version 1, serving")).to_be_visible()
    type_row(page, 1, "2.25")
    service.client.observe(name, [[2, 50]], [[56.1, 5]])
    expect(page.get_by_text("version 2, serving")).to_be_visible()
    expect(region(page, "Rows")).to_contain_text("8 rows")
    expect(page.get_by_text("These plots are of version 1")).to_be_visible()
    expect(page.get_by_label("Result 1: dose")).to_be_focused()
    with page.expect_response("**/predict") as answer:
        button(page, "Predict").click()
    assert answer.value.json()["version"] == 2
    expect(pinned.get_by_text("version 1, not serving")).to_be_visible()
    expect(button(pinned, "Suggest")).to_be_hidden()

    service.client.upload(samples.alloys(), name, replace=True)
    expect(page.get_by_label("Aim for y0")).to_be_visible()
    service.client.delete(name)
    expect(page.get_by_text("This model has been deleted")).to_be_visible()
    expect(page.get_by_text("version 3, serving")).to_be_hidden()


@pytest.mark.slow
def test_forgetting_is_undone_and_new_bounds_keep_every_result(page, service, name, url):
    before = service.client.rows(name)
    service.client.set_goal(name, maximize="gloss")
    trials = service.client.new_trials(name)
    page.goto(url)
    button(page, "Forget row 2").click()
    expect(page.get_by_role("alert")).to_contain_text("Forget row 2 (dose 2.5, heat 40, gloss 54")
    button(page, "Cancel").click()
    assert service.http.get("/jobs", params={"name": name}).json()["jobs"] == []
    button(page, "Forget row 2").click()
    button(page, "Forget it").click()
    expect(region(page, "Rows")).to_contain_text("6 rows")
    service.client.observe(name, [[2, 50]], [[56.1, 5]])

    page.get_by_label("New highest dose").fill("7,5")
    button(page, "Change the bounds").click()
    expect(page.get_by_text("The bounds are changed")).to_be_visible()
    expect(region(page, "What should I try next?")).to_contain_text("dose 0 to 7.5")
    page.reload()
    button(page, "Bring back row 2").click()
    expect(region(page, "Rows")).to_contain_text("8 rows")
    expect(button(page, "Bring back row 2")).to_be_hidden()
    button(page, "Refit").click()
    expect(page.get_by_text("The model is refitted")).to_be_visible()
    after = service.client.rows(name)
    assert after["id"] == [0, 1, 3, 4, 5, 6, 7, 8]
    assert after["x"][-2:] == [[2, 50], before["x"][2]]
    np.testing.assert_allclose(after["y"][-2:], [[56.1, 5], before["y"][2]], rtol=1e-13)
    assert service.client.trials(name) == trials


@pytest.mark.slow
def test_the_best_run_the_front_and_sorted_rows(page, service, name, url):
    rows = service.client.rows(name)
    gloss, cost = np.array(rows["y"]).T
    service.client.set_goal(name, maximize="gloss", constraints={"cost": [None, 4]})
    page.goto(url)
    best = region(page, "Best so far")
    expect(best).to_contain_text(f"Row {np.where(cost <= 4, gloss, 0).argmax()} is the best of 7")
    best.get_by_role("img", name="Progress of gloss").press("ArrowRight")
    expect(best).to_contain_text("Row 0: dose 0.5, heat 20")

    service.client.set_goal(name, maximize="gloss", minimize="cost")
    front = [str(i) for i in range(7) if not ((gloss > gloss[i]) & (cost < cost[i])).any()]
    expect(cells(best, "Id")).to_have_text(front)
    expect(best.get_by_role("img", name="Trade-off of gloss and cost")).to_be_visible()

    listed = region(page, "Rows")
    for order in (cost.argsort(), cost.argsort()[::-1]):
        button(listed, "Sort by cost").click()
        expect(cells(listed, "Id")).to_have_text([str(i) for i in order])
    saved = downloaded(page, "Download the rows").path().read_text("utf-8-sig")
    assert [float(row["cost"]) for row in csv.DictReader(saved.splitlines())] == cost.tolist()


@pytest.mark.slow
def test_a_dropped_file_is_shown_before_it_is_stored(page, service, name, url, tmp_path):
    def choose(text):
        (tmp_path / "runs.csv").write_text(text)
        page.get_by_label("A table of results").set_input_files(tmp_path / "runs.csv")

    page.goto(url)
    sheet = "dose,heat,gloss,cost\n2,50,56.1,5\n3,50,53.1,7\n"
    choose(sheet)
    expect(page.get_by_text("2 rows to add, 0 to skip")).to_be_visible()
    assert added_rows(service, name) == []
    service.client.observe(name, [[2, 50], [3, 50]], [[56.1, 5], [53.1, 7]])
    button(page, "Add 2 rows").click()
    expect(page.get_by_role("alert")).to_contain_text("Check it again")
    expect(page.get_by_text("0 rows to add, 2 to skip")).to_be_visible()

    choose(f"{sheet}1,25,failed,\n")
    button(page, "Add 1 row").click()
    expect(region(page, "Rows")).to_contain_text("10 rows")
    assert added_rows(service, name)[2:] == [[1, 25, None, None]]

    choose('dose,heat,gloss,cost\n"2,125",40,55,5\n')
    expect(page.get_by_role("alert")).to_contain_text("Decimal mark (under More settings)")
    region(page, "New results").get_by_text("More settings", exact=True).click()
    page.get_by_label("Decimal mark").fill(",")
    page.keyboard.press("Enter")
    expect(cells(region(page, "New results"), "dose")).to_have_text(["2.125"])


@pytest.mark.slow
def test_errors_name_the_rows_and_the_controls_of_a_phone(new_page, service, url):
    page = new_page(viewport=PHONE)
    page.goto(url)
    alert = page.get_by_role("alert")
    type_row(page, 1)
    first = cells(region(page, "New results"), "dose")
    assert "dose" in first.evaluate("cell => getComputedStyle(cell, '::before').content")
    expect(page.get_by_label("Result 1: dose")).to_have_value("")
    for values, said in [
        ({"gloss": "55", "cost": "5"}, "Result 1: dose is empty"),
        ({"dose": "2", "heat": "40 °C"}, 'Result 1: heat: "40 °C" is not a number'),
        ({"heat": "40", "gloss": "1.2 ± 0.1"}, "Type the value alone"),
        ({"gloss": "1e90"}, "Result 1, gloss: expected a finite number"),
    ]:
        record(page, "New results", {f"Result 1: {name}": text for name, text in values.items()})
        expect(alert).to_contain_text(said)
        assert not API_WORDS.search(alert.inner_text())
    assert_fits(page)

    page.get_by_label("New lowest dose").fill("9")
    button(page, "Change the bounds").click()
    expect(region(page, "Refit and bounds").get_by_role("alert")).to_contain_text("Bounds of dose")
    page.get_by_label("Aim for gloss").select_option(label="Maximise")
    page.get_by_label("How many").fill("100000")
    button(page, "Suggest").click()
    expect(region(page, "What should I try next?").get_by_role("alert")).to_contain_text("How many")
    assert not API_WORDS.search("".join(alert.all_inner_texts()))


@pytest.mark.slow
def test_doubtful_values_are_asked_about(page, service, name, url):
    page.goto(url)
    type_row(page, 1, "2", "400", "-999", "5")
    record(page, "New results")
    doubts = "heat 400 is outside the bounds; gloss -999 looks like a code for a missing value"
    expect(page.get_by_role("alert")).to_contain_text(doubts)
    page.get_by_label("Result 1: heat").fill("4000")
    button(page, "Record it as it is").click()
    expect(page.get_by_role("alert")).to_contain_text("heat 4\u202f000 is outside")
    assert added_rows(service, name) == []


@pytest.mark.slow
def test_what_was_typed_follows_the_names_of_a_new_model(page, service, name, url):
    service.client.set_goal(name, maximize="gloss")
    service.client.new_trials(name)
    page.goto(url)
    page.get_by_label("Trial 1: gloss", exact=True).fill("54")
    page.route("**/observe", lambda route: route.abort(), times=1)
    type_row(page, 1, "2", "40", "55", "5")
    record(page, "New results")
    expect(page.get_by_label("Result 1: dose")).to_be_disabled()

    def replace(*inputs):
        data = distill.Dataset([], [], input_names=inputs, output_names=["cost", "gloss"])
        model = samples.quietly(distill.train, data, [[0, 100]] * len(inputs))
        service.client.upload(model, name, replace=True)

    replace("heat", "dose")
    expect(page.get_by_text("version 2, serving")).to_be_visible()
    record(page, "New results")
    expect(page.get_by_text("Recorded 1 row")).to_be_visible()
    rows = service.client.rows(name)
    assert (rows["x"], rows["y"]) == ([[40, 2]], [[5, 55]])
    replace("heat", "dose", "time")
    expect(page.get_by_text("what you typed is not stored: gloss 54")).to_be_visible()


@pytest.mark.slow
def test_a_cancelled_sheet_stays_out_and_a_corrected_one_is_offered(page, service, name, url):
    def choose(gloss):
        text = f"distill_trial,dose,heat,gloss,cost\n1,2,50,{gloss},5\n"
        file = {"name": "runs.csv", "mimeType": "text/csv", "buffer": text.encode()}
        page.get_by_label("A table of results").set_input_files(file)

    service.client.set_goal(name, maximize="gloss")
    service.client.new_trials(name)
    page.goto(url)
    page.route("**/observe", lambda route: route.abort(), times=1)
    choose(561)
    button(page, "Add 1 row").click()
    expect(page.get_by_role("alert")).to_contain_text("did not answer")
    button(page, "Cancel").click()
    choose(56.2)
    button(page, "Add 1 row").click()
    expect(region(page, "Rows")).to_contain_text("8 rows")
    choose(56.1)
    button(page, "Add these as new runs").click()
    expect(region(page, "Rows")).to_contain_text("9 rows")
    assert added_rows(service, name) == [[2, 50, 56.2, 5], [2, 50, 56.1, None]]

    button(page, "Roll back to version 1").click()
    expect(page.get_by_role("alert")).to_contain_text("0 against 2")
    assert service.client.model(name)["serving"] == 3
    button(page, "Serve version 1 without them").click()
    expect(region(page, "Rows")).to_contain_text("7 rows")


@pytest.mark.slow
def test_suggesting_after_a_lost_answer_opens_trials_once(page, service, name, url):
    service.client.set_goal(name, maximize="gloss")
    page.goto(url)
    for _ in range(2):
        page.route("**/trials", lambda route: (route.fetch(), route.abort()), times=1)
        button(page, "Suggest").click()
        expect(page.get_by_role("alert")).to_contain_text("did not answer")
    service.client.abandon(name, 1)
    button(page, "Suggest").click()
    expect(page.get_by_label("Trial 2: gloss", exact=True)).to_be_visible()
    assert [trial.id for trial in service.client.trials(name)] == [2]


@pytest.mark.slow
def test_unsaved_edits_never_replace_a_goal_that_came_after_them(page, service, name, url):
    service.client.set_goal(name, maximize="gloss")
    page.goto(url)
    page.get_by_label("Aim for gloss").select_option(label="Minimise")
    page.reload()
    expect(page.get_by_text("This goal is not stored yet")).to_be_visible()
    page.goto(service.url)
    service.client.set_goal(name, target={"gloss": 55})
    page.goto(url)
    expect(page.get_by_text("The stored goal has changed")).to_be_visible()
    button(page, "Suggest").click()
    expect(page.get_by_text("Opened 1 trial")).to_be_visible()
    assert service.client.goal(name) == {"target": {"gloss": 55}}


@pytest.mark.slow
@pytest.mark.parametrize("arrives", [True, False])
def test_a_lost_answer_is_settled_though_its_trial_has_closed(page, service, name, url, arrives):
    def lose(route):
        if arrives:
            route.fetch()
        else:
            service.client.abandon(name, 1)
        route.abort()

    service.client.set_goal(name, maximize="gloss")
    service.client.new_trials(name)
    page.goto(url)
    page.route("**/observe", lose, times=1)
    record(page, "Open trials", {"Trial 1: gloss": "54", "Trial 1: cost": "5"})
    expect(page.get_by_text("None is open")).to_be_visible()
    page.reload()
    expect(page.get_by_text("It is not known whether the service stored Trial 1")).to_be_visible()
    record(page, "Open trials")
    expect(
        page.get_by_text("Recorded 1 row" if arrives else "not stored: gloss 54")
    ).to_be_visible()
    expect(page.get_by_text("It is not known")).to_be_hidden()
    assert len(added_rows(service, name)) == arrives


@pytest.mark.slow
def test_a_lost_request_is_not_sent_to_another_model_of_the_name(page, service, name, url):
    page.goto(url)
    page.route("**/observe", lambda route: (route.fetch(), route.abort()), times=1)
    type_row(page, 1, "2", "40", "55", "5")
    record(page, "New results")
    expect(page.get_by_text("It is not known")).to_be_visible()
    service.client.delete(name)
    service.client.upload(samples.coating(), name)
    button(page, "Remove Result 1").click()
    type_row(page, 1, "3", "50", "53", "7")
    record(page, "New results")
    expect(page.get_by_text("Recorded 1 row")).to_be_visible()
    assert added_rows(service, name) == [[3, 50, 53, 7]]


@pytest.mark.slow
def test_dates_and_pass_or_fail_are_asked_about_and_bounds_are_put_in_words(page, service):
    days = ["2024-01-01", "2024-02-01", "2024-03-15"]
    data = distill.Dataset({"day": days}, {"purity": [91, 95, 93], "ok": [True, False, True]})
    name = service.add(samples.quietly(distill.train, data, bounds={"purity": [None, 100]}))
    page.goto(f"{service.url}/#/models/{name}")
    button(page, "Add a row").click()
    page.get_by_label("Result 1: ok").select_option(label="Fail")
    alert = page.get_by_role("alert")
    for day, purity, said in [
        ("03/02/2024", "95", "Result 1: day: type a date, such as"),
        ("2042-02-01 14:30", "95", "day 2042-02-01T14:30 is outside the bounds"),
        ("2024-02-01", "95", "it equals row 1"),
        ("2024-02-01", "101", "bounds, which end at 100.0. Correct it, or give it as the bound"),
    ]:
        record(page, "New results", {"Result 1: day": day, "Result 1: purity": purity})
        expect(alert).to_contain_text(said)

    text = b"day,purity,ok\n2024-02-02,92,pass\n2024-02-03,90,failed\n"
    file = {"name": "runs.csv", "mimeType": "text/csv", "buffer": text}
    page.get_by_label("A table of results").set_input_files(file)
    expect(page.get_by_text("failed means that ok has no result")).to_have_count(1)
    page.get_by_label("Aim for purity").select_option(label="Maximise")
    page.get_by_label("purity at least").fill("120")
    button(page, "Save the goal").click()
    expect(page.get_by_text("the output is at most 100, so")).to_be_visible()


@pytest.mark.slow
def test_a_files_unknown_level_is_placed_by_its_column(page, service):
    data = distill.Dataset({"salt": ["NaCl", "KCl", "KCl"]}, {"gloss": [51, 55, 54]})
    page.goto(f"{service.url}/#/models/{service.add(samples.quietly(distill.train, data))}")
    file = {"name": "runs.csv", "mimeType": "text/csv", "buffer": b"salt,gloss\nLiCl,53\n"}
    page.get_by_label("A table of results").set_input_files(file)
    expect(page.get_by_role("alert")).to_contain_text("line 2: column 'salt': unknown level")


@pytest.mark.slow
def test_many_small_settings_stay_whole_on_the_screen_and_on_paper(page, service):
    names = [f"salt_{i}" for i in range(12)]
    data = distill.Dataset([], [], input_names=names, output_names=["gloss"])
    name = service.add(samples.quietly(distill.train, data, [[1e-7, 1e-6]] * len(names)))
    service.client.set_goal(name, maximize="gloss")
    service.client.new_trials(name)
    service.client.observe(name, [[2.5e-7] * len(names)], [1000000.00035])
    page.goto(f"{service.url}/#/models/{name}")
    rows = region(page, "Rows")
    expect(cells(rows, "gloss")).to_have_text("1\u202f000\u202f000.00035")
    lines = """cell => {
        const range = new Range();
        range.selectNodeContents(cell);
        return range.getClientRects().length;
    }"""
    assert cells(rows, "salt_0").evaluate(lines) == 1
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 718, "height": 800})
    assert page.locator(".wide").evaluate_all(
        "all => all.every(one => one.scrollWidth <= one.clientWidth)"
    )


@pytest.mark.slow
def test_a_row_that_the_fit_set_aside_is_marked_and_can_be_confirmed(page, service):
    x = np.linspace(0, 6, 30)
    y = np.sin(x) + np.random.default_rng(0).normal(0, 0.03, 30)
    y[3] = 9
    data = distill.Dataset({"dose": x}, {"gloss": y})
    name = service.add(samples.quietly(distill.train, data, kernel="rbf"))
    service.client.set_goal(name, maximize="gloss")
    page.goto(f"{service.url}/#/models/{name}")
    expect(region(page, "Verdict")).to_contain_text("with the buttons under Rows")
    expect(region(page, "Best so far")).to_contain_text("Outside the limits, or in doubt")
    first = cells(region(page, "Rows"), "Id").first
    expect(first).to_have_text("3 set aside")
    button(page, "Confirm row 3").click()
    expect(first).to_have_text("29")
