import numpy as np
import pytest
from numpy.testing import assert_allclose

import distill
from distill.backends.onnx_session import open_session
from tests.compilers import answers_of, library_of
from tests.service import samples
from tests.service.harness import new_name, refused


def test_a_model_describes_itself_as_its_file_does(service):
    name = service.add(samples.two_outputs())
    service.client.observe(name, [0, 0, 0], [1, 2])
    described = service.client.model(name)
    assert described.items() >= service.client.download(name).describe().items()
    assert (described["version"], described["versions"]) == (2, [1, 2])
    assert {"kl_data", "kl_domain", "target_met", "features", "size"} <= described[
        "fidelity"
    ].keys()
    first = service.client.model(name, version=1)
    assert (first["version"], first["serving"], first["observations_since_fit"]) == (1, 2, 0)
    history = [(v["version"], v["origin"], v["parent"]) for v in service.client.versions(name)]
    assert history == [(2, "observe", 1), (1, "upload", None)]


def test_lists_are_paged(service):
    name = service.add(samples.one_point())
    service.client.upload(samples.one_point(), name)
    service.add(samples.one_point())
    first = service.http.get("/models?limit=1").json()
    rest = service.http.get("/models", params={"after": first["next"]}).json()
    assert first["models"] + rest["models"] == service.client.models()
    assert service.http.get(f"/models/{name}/versions?limit=1").json()["next"] == 2
    assert len(service.http.get(f"/models/{name}/versions?after=2").json()["versions"]) == 1


@pytest.mark.parametrize("rows", [1, 7, 1000])
def test_the_onnx_file_equals_the_service_observations_included(service, rows):
    name, x = service.add(samples.two_outputs()), 1.2 * samples.points(rows)
    service.client.observe(name, [0, 0, 0], [5, 5])
    served = service.client.predict(name, x, gradient=True)
    for graph in ("predict", "gradient"):
        session = open_session(service.client.download_onnx(name, graph=graph))
        for output, values in zip(session.get_outputs(), session.run(None, {"x": x}), strict=True):
            assert_allclose(values, getattr(served, output.name), atol=1e-9, strict=True)


def test_numeric_levels_go_by_value_unless_indices_are_asked_for(service):
    spec = {"kernel": {"type": "categorical"}, "x": [[1], [2]], "y": [10, 20], "noise_variance": 0}
    name = service.add(distill.train(spec))
    files = [service.client.download_onnx(name, levels=one) for one in (None, "index", "value")]
    means = [open_session(file).run(["mean"], {"x": np.ones((1, 1))})[0].item() for file in files]
    assert means == pytest.approx([10, 20, 10])
    refused(service.http.get(f"/models/{name}/onnx?levels=code"), 422, "invalid_input", "levels")


def test_the_c_file_and_the_float32_file_equal_the_service(service, tmp_path):
    name, x = service.add(samples.two_outputs()), samples.points(5)
    service.client.observe(name, [0, 0, 0], [5, 5])
    served = service.client.predict(name, x)
    (tmp_path / "m.c").write_bytes(service.client.download_c(name))
    predict = getattr(library_of(tmp_path / "m.c"), f"{name.replace('-', '_')}_predict")
    assert_allclose(answers_of(predict, x, 2, 2)[1:], [served.mean, served.variance], atol=1e-9)
    single = open_session(service.client.download_onnx(name, graph="mean", dtype="float32"))
    assert_allclose(single.run(None, {"x": x.astype(np.float32)})[0], served.mean, atol=1e-3)


def test_a_model_that_float32_cannot_hold_is_refused(service):
    spec = {"kernel": {"type": "rbf"}, "x": [1e9, 1e9 + 2], "y": [0, 5], "noise_variance": 0.01}
    response = service.http.get(f"/models/{service.add(distill.train(spec))}/onnx?dtype=float32")
    refused(response, 422, "needs_float64", "too coarse")


def test_the_features_graph_and_its_last_layer_give_the_mean(service, two_outputs):
    response = service.http.get(f"/models/{two_outputs}/onnx?graph=features")
    assert f"{two_outputs}-v1.features.onnx" in response.headers["Content-Disposition"]
    x = samples.points(5)
    features, weights = open_session(response.content).run(
        ["features", "last_layer_mean"], {"x": x}
    )
    assert_allclose((features * weights).sum(axis=-1), samples.exact(x)[0], atol=1e-8)
    refused(
        service.http.get(f"/models/{two_outputs}/onnx?graph=all"), 422, "invalid_input", "graph"
    )


def test_a_version_serves_only_once_it_is_chosen(service):
    name = new_name()
    assert service.client.upload(samples.one_point(), name, activate=False) == 1
    refused(service.http.get(f"/predict?model={name}&x=0"), 409, "not_serving", "serving")
    assert service.client.predict(name, 0, version=1).version == 1
    assert service.http.put(f"/models/{name}/serving", json={"version": 1}).json()["version"] == 1
    service.client.upload(samples.two_outputs(), name, activate=False)
    assert service.client.predict(name, 0).version == 1
    refused(
        service.http.put(f"/models/{name}/serving", json={"version": 3}), 404, "unknown_version"
    )


def test_observing_after_a_rollback_goes_on_from_there(service):
    name = service.add(samples.one_point())
    service.client.observe(name, 5, 100)
    service.client.serve(name, 1)
    assert service.client.observe(name, -5, 1).version == 3
    assert_allclose(service.client.predict(name, [5, -5]).mean, [[0], [0.8]], atol=1e-4)


def test_deleted_versions_stop_answering_and_their_numbers_stay_used(service):
    name = service.add(samples.one_point())
    for x in (3, 6):
        service.client.observe(name, x, 1)
    refused(service.http.delete(f"/models/{name}/versions/3"), 409, "version_is_serving")
    service.client.predict(name, 0, version=2)
    assert service.http.delete(f"/models/{name}/versions/2").status_code == 204
    refused(service.http.get(f"/predict?model={name}&x=0&version=2"), 404, "unknown_version")
    service.client.delete(name)
    refused(service.http.get(f"/predict?model={name}&x=0"), 404, "unknown_model")
    refused(service.http.delete(f"/models/{name}"), 404, "unknown_model")
    assert name not in [model["name"] for model in service.client.models()]
    assert service.client.upload(samples.one_point(), name) == 4
    refused(service.http.get(f"/predict?model={name}&x=0&version=3"), 404, "unknown_version")


def test_a_file_comes_back_as_it_went(service, tmp_path):
    model, name = samples.one_point().observe([4], [1], noise_variance=0.5), new_name()
    model.save(tmp_path / "sent")
    assert service.client.upload(tmp_path / "sent", name) == 1
    (tmp_path / "received").write_bytes(service.http.get(f"/models/{name}/file").content)
    x = np.linspace(-5, 5, 7)
    assert_allclose(distill.load(tmp_path / "received").predict(x).mean, model.predict(x).mean)


def test_only_a_sound_model_file_is_taken(service):
    data, name = samples.one_point().to_bytes(), new_name()
    flipped = data[:-50] + bytes([data[-50] ^ 1]) + data[-49:]
    for content in (b"", data[:-1], flipped, samples.one_point().to_onnx()):
        refused(service.http.post(f"/models/{name}/file", content=content), 422, "bad_model_file")
    refused(service.http.post("/models/a b/file", content=data), 422, "invalid_input", "name")
    form = service.http.post(f"/models/{name}/file", files={"file": data}, data={"activate": "no"})
    refused(form, 422, "invalid_input", "'activate'")
    refused(service.http.get(f"/models/{name}"), 404, "unknown_model")
