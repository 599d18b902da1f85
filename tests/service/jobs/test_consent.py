"""A request with `base_version` replaces only that version, and a goal is stored with its model."""

import io
import json

import pytest

from service.errors import Conflict
from service.jobs import submission
from service.storage import campaigns, models, tables
from tests.service import samples
from tests.service.harness import new_name, read, refused
from tests.service.jobs.test_catalog import claim, count, load

EMPTY = {"x": [], "y": [], "input_names": ["heat"], "output_names": ["yield"]}


def submit(catalog, **fields):
    content = json.dumps({"name": "m", "gp": samples.ONE_POINT, **fields}).encode()
    return catalog.submit(
        submission.check(content, submission.Envelope()), io.BytesIO(content), None
    )


def upload(catalog, **keywords):
    return catalog.upload("m", samples.one_point(), activate=True, **keywords)


def assert_conflict(code, action):
    with pytest.raises(Conflict) as refusal:
        action()
    assert refusal.value.code == code


def test_a_new_name_is_taken_once(catalog):
    job = claim(catalog, submit(catalog, base_version=0, goal={"maximize": "y0"}))
    assert_conflict("name_in_use", lambda: submit(catalog, base_version=0))
    assert_conflict("name_in_use", lambda: upload(catalog, base_version=0))
    upload(catalog)  # A program that states no base is not held up.
    assert_conflict("version_conflict", lambda: catalog.publish(job, samples.one_point()))
    assert_conflict("version_conflict", lambda: submit(catalog, base_version=0))
    assert (read(catalog, models.find, "m").serving, count(catalog, tables.students)) == (1, 1)
    assert read(catalog, campaigns.find, "m").goal is None


def test_consent_covers_a_redistillation_but_no_later_observation(catalog):
    upload(catalog)
    job = claim(catalog, submit(catalog, base_version=1, replace=True, goal={"maximize": "y0"}))
    catalog.publish(claim(catalog, catalog.request_redistillation("m", None)), samples.one_point())
    assert catalog.publish(job, samples.one_point()).version == 3
    assert read(catalog, campaigns.find, "m").goal == {"maximize": "y0"}

    job = claim(catalog, submit(catalog, base_version=3, replace=True))
    catalog.observe(load(catalog), 1, 0, None, None, None)
    assert_conflict("version_conflict", lambda: catalog.publish(job, samples.one_point()))
    assert load(catalog).row.observations == 1


def test_the_routes_take_a_base_version_and_check_a_goal(service):
    name, content = service.add(samples.one_point()), samples.one_point().to_bytes()
    path = f"/models/{name}/file"
    stale = service.http.post(path, params={"base_version": 0}, content=content)
    refused(stale, 409, "version_conflict", "version 1")
    assert service.http.post(path, params={"base_version": 1}, content=content).status_code == 201
    file = {"file": ("gp.json", json.dumps(samples.ONE_POINT))}
    stale = service.http.post("/distill", files=file, data={"name": name, "base_version": 1})
    refused(stale, 409, "version_conflict", "version 2")

    body = {"name": new_name(), "dataset": EMPTY, "bounds": {"heat": [0, 1]}}
    for fields, cause in (
        ({"goal": {"maximize": "yeild"}}, "did you mean 'yield'"),
        ({"goal": {}}, "name one of the outputs"),
        ({"goal": {"maximize": "yield"}, "activate": False}, "`activate` is false"),
    ):
        refused(service.http.post("/distill", json=body | fields), 422, "invalid_input", cause)
