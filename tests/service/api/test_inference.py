"""The Open Inference Protocol, through Triton's own client."""

from contextlib import closing

import numpy as np
import pytest
import tritonclient.http as triton
from numpy.testing import assert_allclose
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import distill
from tests.service import samples
from tests.service.harness import refused


@pytest.fixture
def client(service):
    with closing(triton.InferenceServerClient(service.url.removeprefix("http://"))) as client:
        yield client


def tensor(x, *, binary=True):
    given = triton.InferInput("x", list(x.shape), np_to_triton_dtype(x.dtype))
    return [given.set_data_from_numpy(x, binary_data=binary)]


def test_probes_and_metadata(service, client, two_outputs):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert service.http.get("/v2/health/live").json()["live"] is True
    assert service.http.get("/v2/health/ready").json()["ready"] is True
    assert client.is_model_ready(two_outputs)
    assert client.is_model_ready(two_outputs, "1")
    assert not client.is_model_ready(two_outputs, "2")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    metadata = client.get_model_metadata(two_outputs, "1")
    assert metadata["inputs"] == [{"name": "x", "datatype": "FP64", "shape": [-1, 3]}]
    answer = client.infer(two_outputs, tensor(samples.points(1))).get_response()
    assert [out["name"] for out in answer["outputs"]] == [
        out["name"] for out in metadata["outputs"]
    ]


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_inference_gives_the_exact_posterior(client, two_outputs, dtype, binary, compression):
    x = samples.points(700).astype(dtype)
    result = client.infer(
        two_outputs,
        tensor(x, binary=binary),
        request_id="call 1",
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
    )
    mean, covariance = samples.exact(x.astype(np.float64))
    assert_allclose(result.as_numpy("mean"), mean, atol=1e-8, strict=True)
    assert_allclose(result.as_numpy("variance")[:, 1], np.diag(covariance), atol=1e-8)
    assert result.as_numpy("in_domain").all()
    assert (result.get_response()["id"], result.get_response()["model_version"]) == ("call 1", "1")


def test_outputs_are_chosen_each_with_its_own_encoding(service, client, two_outputs):
    x, wanted = samples.points(3), {"mean_gradient": True, "mean": False, "covariance": True}
    outputs = [triton.InferRequestedOutput(name, binary) for name, binary in wanted.items()]
    result = client.infer(two_outputs, tensor(x), "1", outputs, parameters={"precision": "float64"})
    expected = service.client.predict(two_outputs, x, gradient=True, covariance=True)
    assert ["data" not in output for output in result.get_response()["outputs"]] == [
        *wanted.values()
    ]
    for name in wanted:
        assert_allclose(result.as_numpy(name), getattr(expected, name), strict=True)


def test_parameters_meant_for_other_servers_are_ignored(service, client, two_outputs):
    x, foreign = samples.points(1), {"headers": {}, "content_type": "np", "trace": 1}
    keywords = {"sequence_id": 7, "priority": 1, "timeout": 10**6, "query_params": {"tenant": "a"}}
    mean = client.infer(two_outputs, tensor(x), parameters={"a": 1}, **keywords).as_numpy("mean")
    assert_allclose(mean, samples.exact(x)[0], atol=1e-8)
    given = {"name": "x", "datatype": "FP64", "shape": [1, 3], "data": x.tolist()}
    body = {
        "inputs": [{**given, "parameters": foreign}],
        "outputs": [{"name": "mean", "parameters": foreign}],
        "parameters": foreign,
    }
    route = f"/v2/models/{two_outputs}/versions/1/infer"
    assert_allclose(service.http.post(route, json=body).json()["outputs"][0]["data"], mean[0])
    known = service.http.post(route, json={**body, "parameters": {"precision": "half"}})
    refused(known, 422, "invalid_input", "precision")


def test_nested_data_and_levels_by_index(service):
    name = service.add(samples.alloys())
    given = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [[1, 1]], "parameters": None}
    answer = service.http.post(f"/v2/models/{name}/infer", json={"inputs": [given]}).json()
    assert_allclose(answer["outputs"][0]["data"], samples.alloys().predict([1, "brass"]).mean[0])
    beyond = service.http.post(
        f"/v2/models/{name}/infer", json={"inputs": [{**given, "data": [1, 3]}]}
    )
    refused(beyond, 422, "unknown_level")


@pytest.mark.parametrize("copies", [1, 100_000])  # A helper process answers the larger call.
def test_levels_that_are_numbers_go_by_value(service, client, copies):
    spec = {"kernel": {"type": "categorical"}, "noise_variance": 0, "y": [10, 20, 30]}
    name = service.add(distill.train(spec | {"x": [1, 2, 2.1]}))

    def means(x, **parameters):
        given = tensor(np.tile(np.float32(x), copies)[:, None])
        return client.infer(name, given, parameters=parameters).as_numpy("mean")[: len(x), 0]

    assert_allclose(means([1, 2, 2.1]), [10, 20, 30])
    assert_allclose(means([0, 1, 2], levels="index"), [10, 20, 30])
    with pytest.raises(InferenceServerException, match=r"one of the levels .*got 0"):
        means([1, 0])
    with pytest.raises(InferenceServerException, match="levels"):
        means([1], levels="code")


@pytest.mark.parametrize(
    ("x", "output", "message"),
    [
        (np.zeros((1, 2)), "mean", "expected 3 inputs"),
        (np.full((1, 3), np.nan), "mean", "NaN"),
        (np.zeros((1, 3)), "means", "unknown output 'means'"),
        (np.zeros((1, 3), bool), "mean", "datatype"),
    ],
)
def test_the_client_reads_the_cause_of_a_refusal(client, two_outputs, x, output, message):
    with pytest.raises(InferenceServerException, match=message):
        client.infer(two_outputs, tensor(x), outputs=[triton.InferRequestedOutput(output)])


def test_sizes_that_disagree_are_refused(service, two_outputs):
    route = f"/v2/models/{two_outputs}/infer"
    body, length = triton.InferenceServerClient.generate_request_body(tensor(np.zeros((2, 3))))

    def send(content, length):
        return service.http.post(
            route, content=content, headers={"Inference-Header-Content-Length": str(length)}
        )

    refused(send(body[:-8], length), 422, "invalid_input", "binary_data_size")
    refused(send(body, len(body) + 1), 400, "malformed_request", "Inference-Header")
    refused(send(body.replace(b"[2,3]", b"[3,3]"), length), 422, "invalid_input", "shape")
    transposed = {"name": "x", "datatype": "FP64", "shape": [2, 3], "data": [[0, 0]] * 3}
    refused(service.http.post(route, json={"inputs": [transposed]}), 422, "invalid_input", "shape")
