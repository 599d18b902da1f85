"""ONNX files for runtimes without doubles, in ONNX Runtime and in OpenVINO."""

import json
import sys

import numpy as np
import onnx
import pytest

import distill
from distill.backends.onnx_session import open_session
from tests import oracle

sys.modules["openvino_telemetry"] = None  # It would report to its makers as it is imported.


def in_onnx_runtime(file, x):
    return open_session(file).run(None, {"x": x})


def in_openvino(file, x):
    import openvino

    core = openvino.Core()
    compiled = core.compile_model(core.read_model(file), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return list(compiled(x).to_tuple())


def metadata_of(file):
    return {one.key: json.loads(one.value) for one in onnx.load_from_string(file).metadata_props}


def smooth(noise, **options):
    spec = oracle.spec_for({"type": "rbf", "lengthscale": 2.0}, rows=150, inputs=2, noise=noise)
    return spec, distill.train(spec, [[-2, 2], [-2, 2]], features="kernel", **options)


@pytest.mark.parametrize("runtime", [in_onnx_runtime, in_openvino])
def test_the_file_answers_as_the_model_does(model, points_in, runtime):
    x, file = points_in(model, 40, reach=1.2), model.to_onnx(graph="gradient", dtype="float32")
    x[0, 0] = model.bounds[0, 1]
    mean, variance, in_domain, *slopes = runtime(file, x.astype(np.float32))
    expected = model.predict(x, gradient=True)
    assert np.abs((mean - expected.mean) / expected.std).max() < 0.05
    np.testing.assert_allclose(variance, expected.variance, rtol=0.02)
    np.testing.assert_allclose(
        slopes, [expected.mean_gradient, expected.variance_gradient], atol=0.02
    )
    assert np.array_equal(in_domain, expected.in_domain)
    assert 0 < metadata_of(file)["float32_kl"] < 1e-3


@pytest.mark.parametrize("graph", ["predict", "gradient", "mean", "features"])
def test_no_tensor_is_float64(mixed, graph):
    file = mixed.observe([0.0, 1, 0.0], [1.0, 1.0]).to_onnx(graph=graph, dtype="float32")
    onnx.checker.check_model(proto := onnx.load_from_string(file), full_check=True)
    inferred = onnx.shape_inference.infer_shapes(proto, strict_mode=True).graph
    values = [*inferred.input, *inferred.value_info, *inferred.output]
    types = {one.type.tensor_type.elem_type for one in values}
    assert onnx.TensorProto.DOUBLE not in types | {one.data_type for one in inferred.initializer}
    assert metadata_of(file)["dtype"] == "float32"


def test_a_model_with_little_noise_is_refused_since_openvino_would_be_wrong(tmp_path):
    spec, model = smooth(1e-9)
    x, doubles = np.random.default_rng(0).uniform(-1, 1, (200, 2)), model.to_onnx()
    mean, variance = oracle.moments(spec, x)
    errors = (in_openvino(doubles, x)[0][:, 0] - mean) / np.sqrt(variance)
    assert np.median(np.abs(errors)) > 1
    assert "true float64" in metadata_of(doubles)["requires"]
    for graph in ("predict", "mean", "features"):
        with pytest.raises(distill.DistillError, match=r"float32 is too coarse.*max_kl") as caught:
            model.export_onnx(tmp_path / "m.onnx", graph, dtype="float32")
        assert caught.value.code == "needs_float64"
    assert not list(tmp_path.iterdir())


def test_the_recorded_kl_is_what_other_points_give_and_a_large_one_warns():
    model = smooth(1e-5, max_kl=None)[1]
    with pytest.warns(distill.DistillWarning, match="in float32.*above target_kl"):
        file = model.to_onnx(dtype="float32")
    x = np.random.default_rng(5).uniform(-2, 2, (2_000, 2))
    mean, variance, _ = in_onnx_runtime(file, x.astype(np.float32))
    ours, exact = distill.Prediction(mean, variance, None, None), model.predict(x)
    kl = oracle.kl(ours, exact.mean[:, 0], exact.variance[:, 0]).mean()
    assert 0.5 < metadata_of(file)["float32_kl"] / kl < 2


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1.0), (0.0, 1e30)])
def test_inputs_or_outputs_that_float32_cannot_hold_are_refused(shift, scale):
    spec = oracle.spec_for({"type": "rbf", "variance": scale**2}, inputs=1, noise=0.01 * scale**2)
    model = distill.train(spec | {"x": spec["x"] + shift})
    with pytest.raises(distill.DistillError, match="float32 is too coarse"):
        model.to_onnx(dtype="float32")


def test_levels_go_by_value_unless_float32_confuses_them():
    def model(levels):
        spec = {"kernel": {"type": "categorical"}, "noise_variance": 0.01, "y": [1, 2, 3]}
        return distill.train(spec | {"x": levels})

    file = model([0.1, 0.7, 5]).to_onnx(dtype="float32", levels="value")
    mean, _, in_domain = in_onnx_runtime(file, np.float32([[0.7], [0.1], [1]]))
    assert in_domain.tolist() == [True, True, False]
    np.testing.assert_allclose(mean[:2, 0], [2, 1], atol=0.05)
    with pytest.raises(distill.DistillError, match="cannot tell the levels"):
        model([1, 2**24, 2**24 + 1]).to_onnx(dtype="float32", levels="value")


def test_a_network_in_float64_contradicts_it(kernel):
    with pytest.raises(distill.DistillError, match="precision"):
        kernel.to_onnx(dtype="float32", precision="float64")
