"""The routes behind the cards of a campaign."""

import csv

import pytest

from tests.service import samples
from tests.service.harness import refused


@pytest.fixture
def name(service):
    name = service.add(samples.coating())
    service.client.set_goal(name, maximize="gloss")
    return name


def preview(service, name, text):
    return service.http.post("/page/results", data={"model": name}, files={"file": ("r.csv", text)})


def test_a_preview_stores_nothing_and_agrees_with_observing(service, name):
    service.client.observe(name, [[2, 50], [3, 50]], [[56.1, 5], [53.1, None]])
    sheet = "dose,heat,gloss,cost\n2,50,56.1,5\n3,50,53.1,7\n1,25,9000,2.5\n4,60,,\n"
    found = preview(service, name, sheet).json()
    assert (found["version"], service.client.model(name)["serving"]) == (2, 2)
    assert [row["x"] for row in found["skipped"]] == [[2, 50]]
    assert [row["surprising"] for row in found["added"]] == [False, True]
    assert "left out 1 of 4 rows" in found["warnings"][0]

    service.http.post("/observe", data={"model": name}, files={"file": ("r.csv", sheet)})
    assert service.client.rows(name)["y"][9:] == [row["y"] for row in found["added"]]
    refused(service.http.post("/page/results", json={}), 422, "invalid_input", "form")


def test_a_preview_skips_the_rows_of_observed_trials(service, name):
    service.http.post(f"/page/models/{name}/trials", json={"count": 3})
    sheet = service.http.get(f"/page/models/{name}/trials.csv", params={"decimal": "."})
    text = sheet.content.decode().replace(",,\n", ",55,4\n")
    service.client.observe(name, failed=True, trials=[2])
    found = preview(service, name, text).json()
    assert [[row["trial"] for row in found[part]] for part in ("added", "skipped")] == [[1, 3], [2]]
    assert [row["x"] for row in found["added"]] == [
        [*t.x.values()] for t in service.client.trials(name)
    ]


@pytest.mark.slow
def test_a_forgotten_row_is_offered_until_it_is_back(service, name):
    def forgotten():
        return service.http.get(f"/page/models/{name}/forgotten").json()["rows"]

    def forget(row_id):
        samples.quietly(service.client.redistill(name, forget=[row_id], refit=False).wait)

    row = {"x": [2, 50], "y": [56.1, 5], "noise_variance": [0.25, None]}
    for _ in range(2):  # The copy that stays must not be taken for the forgotten row, come back.
        service.client.observe(name, **{key: [value] for key, value in row.items()})
    forget(7)
    assert forgotten() == [{"id": 7, **row, "failed": False}]
    service.client.observe(name, [row["x"]], [row["y"]])
    assert forgotten() == []
    forget(9)
    assert [one["id"] for one in forgotten()] == [9]
    forget(8)
    service.client.observe(name, [row["x"]], [row["y"]])
    assert len(forgotten()) == 1  # Of two equal rows, only one is back.
    service.client.serve(name, 3)
    assert forgotten() == []


def test_a_sheet_keeps_names_as_text(service, two_outputs):
    sheet = service.http.get(f"/page/models/{two_outputs}/rows.csv", params={"decimal": ","})
    header, first, *_ = csv.reader(sheet.content.decode("utf-8-sig").splitlines(), delimiter=";")
    assert header == ["id", "a", "b", "c", "lift", "'=drag"]
    assert [float(cell.replace(",", ".")) for cell in first[1:4]] == samples.X[0].tolist()
