"""JSON may write a large number with no point, as JavaScript does up to 1e21."""

import json

import pytest

from tests.service import samples
from tests.service.harness import new_name


@pytest.mark.parametrize("large", [10**20, 10**400], ids=["1e20", "1e400"])
def test_an_integer_beyond_64_bits_is_a_number_or_is_refused(service, large):
    name = service.add(samples.one_point())
    (output,) = samples.one_point().output_names
    spec = json.dumps(samples.ONE_POINT)
    bounds = [[-large, large]]
    bodies = [
        ("/predict", {"model": name, "x": [large]}),
        ("/predict", {"model": name, "x": [large] * 40_000}),
        ("/predict", {"model": name, "x": [0], "version": large}),
        ("/sample", {"model": name, "x": [0], "seed": large}),
        ("/suggest", {"model": name, "minimize": output, "fixed": {"x0": large}}),
        ("/suggest", {"model": name, "minimize": output, "candidates": [[large], [0]]}),
        ("/observe", {"model": name, "x": [0], "y": [large]}),
        ("/observe", {"model": name, "x": [0], "y": [1], "noise_variance": large}),
        ("/observe", {"model": name, "x": [0], "y": [1], "base_version": large}),
        (f"/models/{name}/redistill", {"forget": [large]}),
        (f"/models/{name}/redistill", {"confirm": [large]}),
        (f"/models/{name}/redistill", {"options": {"seed": large}}),
        (f"/models/{name}/redistill", {"bounds": bounds}),
        (
            f"/v2/models/{name}/infer",
            {"inputs": [{"name": "x", "datatype": "FP64", "shape": [1, 1], "data": [large]}]},
        ),
        (
            f"/v2/models/{name}/infer",
            {"inputs": [{"name": "x", "datatype": "FP64", "shape": [large, 1], "data": [0]}]},
        ),
        ("/distill", {"name": new_name(), "gp": {**samples.ONE_POINT, "noise_variance": large}}),
        ("/distill", {"name": new_name(), "dataset": {"x": [0, 1, 2], "y": [0, 1, large]}}),
    ]
    responses = [service.http.post(path, json=body) for path, body in bodies]
    form = {"name": new_name(), "bounds": json.dumps(bounds)}
    responses.append(service.http.post("/distill", data=form, files={"file": ("gp.json", spec)}))
    for response in responses:
        if response.status_code == 202:
            service.http.delete(f"/jobs/{response.json()['id']}")
    assert [response.text for response in responses if response.status_code >= 500] == []
    assert responses[0].status_code == (200 if large == 10**20 else 422)
