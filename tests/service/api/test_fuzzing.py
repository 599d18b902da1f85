"""Generated requests and doctored model files get an answer or a refusal: no 5xx, and no hang."""

import json
import os
from contextlib import ExitStack

import numpy as np
import pytest
import safetensors.numpy
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from distill.data import container
from distill.formats import model_file
from tests.service import samples
from tests.service.harness import PATIENCE, Service

# A thorough run: FUZZ_EXAMPLES=5000 pytest tests/service/api/test_fuzzing.py
EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 100))
NAME = "bracket"


@pytest.fixture(
    scope="module", params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)]
)
def service(request, tmp_path_factory):
    """Of its own and with no worker, since the requests delete models and queue any job."""
    with ExitStack() as stack:
        url = f"sqlite:///{tmp_path_factory.mktemp('data')}/file"
        if request.param == "postgresql":
            url = stack.enter_context(request.getfixturevalue("postgres").database("fuzzing"))
        yield stack.enter_context(Service(database=url, workers=0, max_answer_values=10**5))


@pytest.fixture(scope="module")
def cases(service):
    schema = schemathesis.openapi.from_dict(service.http.get("/openapi.json").json())
    operations = [result.ok() for result in schema.get_all_operations()]
    modes = schemathesis.GenerationMode
    return st.one_of([op.as_strategy(generation_mode=mode) for op in operations for mode in modes])


@settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
@given(st.data())
def test_schemathesis_finds_no_fault(service, cases, data):
    case = data.draw(cases)
    # Left to chance, nearly every request would name a model that does not exist.
    for part, key in ((case.path_parameters, "name"), (case.query, "model"), (case.body, "model")):
        if isinstance(part, dict) and isinstance(part.get(key), str) and len(part[key]) < 3:
            part[key] = NAME
    if service.http.get(f"/models/{NAME}").status_code == 404:
        service.client.upload(samples.alloys(), NAME)
    checks = [
        schemathesis.checks.not_a_server_error,
        status_code_conformance,
        response_schema_conformance,
    ]
    case.call_and_validate(base_url=service.url, checks=checks, timeout=PATIENCE)


@settings(max_examples=EXAMPLES // 8)
@given(st.data(), st.booleans(), st.sampled_from([0, -1, 1e-300, 1e30, -1e38, 1e300]))
def test_a_model_file_with_any_numbers_answers_finitely_or_is_refused(service, data, neural, value):
    model = (samples.network() if neural else samples.two_outputs()).observe(
        [0, 0, 0], [1] * (2 - neural)
    )
    tensors = safetensors.numpy.load(model.to_bytes())
    del tensors["checksum"]
    manifest = json.loads(tensors.pop("manifest").tobytes())["content"]
    name = data.draw(st.sampled_from(sorted(tensors)))
    tensors[name] = np.where(tensors[name] == 0, 0.0, np.float64(value))
    content = container.pack(model_file.FORMAT, model_file.VERSION, manifest, tensors)
    upload = service.http.post("/models/doctored/file?replace=true", content=content)
    assert upload.status_code in (201, 422), upload.text
    if upload.status_code == 201:
        body = {"model": "doctored", "x": [[0.1, 0.2, 0.3], [5, 0, 0]]}
        for route, extra in (("/predict", {"gradient": True, "covariance": True}), ("/sample", {})):
            answer = service.http.post(route, json=body | extra)
            assert answer.status_code in (200, 422), answer.text
            assert "null" not in answer.text
