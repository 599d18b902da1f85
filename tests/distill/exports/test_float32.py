"""ONNX files for runtimes without doubles, in ONNX Runtime and in OpenVINO."""

import json
import sys
from functools import cache

import numpy as np
import onnx
import pytest

import distill
from distill.backends.graph import Graph
from distill.backends.onnx_session import compiled, open_session
from distill.backends.symbols import Op
from distill.backends.tracer import Tracer
from distill.exports.precision_check import with_precision_check
from tests import oracle

sys.modules["openvino_telemetry"] = None  # It would report to its makers as it is imported.


def in_onnx_runtime(file, x):
    return open_session(file).run(None, {"x": x})


def in_openvino(file, x):
    import openvino

    core = openvino.Core()
    run = core.compile_model(core.read_model(file), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return list(run(x).to_tuple())


def metadata_of(file):
    return {one.key: json.loads(one.value) for one in onnx.load_from_string(file).metadata_props}


def assert_has_no_float64(file):
    onnx.checker.check_model(proto := onnx.load_from_string(file), full_check=True)
    inferred = onnx.shape_inference.infer_shapes(proto, strict_mode=True).graph
    values = [*inferred.input, *inferred.value_info, *inferred.output]
    types = {one.type.tensor_type.elem_type for one in values}
    assert onnx.TensorProto.DOUBLE not in types | {one.data_type for one in inferred.initializer}


@cache
def smooth(noise):
    spec = oracle.spec_for({"type": "rbf", "lengthscale": 2.0}, rows=150, inputs=2, noise=noise)
    return spec, distill.train(spec, [[-2, 2], [-2, 2]], features="kernel")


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
    assert_has_no_float64(file)
    assert metadata_of(file)["dtype"] == "float32"


@pytest.mark.parametrize("graph", ["predict", "gradient", "mean", "features"])
def test_a_model_with_little_noise_is_right_in_pairs(graph):
    spec, model = smooth(1e-9)
    x = np.vstack([spec["x"][:50], np.random.default_rng(0).uniform(-2, 2, (50, 2))])
    x, file = x.astype(np.float32), model.to_onnx(graph=graph, dtype="float32")
    assert metadata_of(file)["float32_pairs"]
    assert_has_no_float64(file)
    outputs, exact = in_onnx_runtime(file, x), model.predict(x, gradient=True)
    if graph == "features":
        features, weights, factor = outputs
        outputs = [
            features[:, 0] @ weights.T,
            np.square(features[:, 0] @ factor[0]).sum(1)[:, None],
        ]
    assert np.abs((outputs[0] - exact.mean) / exact.std).max() < 0.1
    if graph != "mean":
        np.testing.assert_allclose(outputs[1], exact.variance, rtol=0.01)
    if graph == "gradient":
        np.testing.assert_allclose(outputs[3], exact.mean_gradient, atol=1e-5)
        np.testing.assert_allclose(outputs[4], exact.variance_gradient, rtol=0.01, atol=1e-11)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::distill.DistillWarning")  # Those of training on few rows.
@pytest.mark.parametrize("seed", range(8))
def test_ordinary_small_models_are_right_in_openvino(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 3, (rng.integers(10, 151), rng.integers(1, 9)))
    y = (np.sin(x) if seed % 2 else x * x).sum(axis=1)
    y += rng.choice([0, 0.001, 0.1]) * rng.normal(size=len(x))
    model = distill.train(distill.Dataset(x, y), effort="fast")
    points = rng.uniform(*model.bounds.T, (200, x.shape[1])).astype(np.float32)
    mean, variance, _ = in_openvino(model.to_onnx(dtype="float32"), points)
    exact = model.predict(points)
    assert np.abs((mean - exact.mean) / exact.std).max() < 0.1
    np.testing.assert_allclose(variance, exact.variance, rtol=0.1)


def test_openvino_gets_nan_from_doubles_and_the_gps_answers_from_pairs():
    spec, model = smooth(1e-9)
    x = np.random.default_rng(0).uniform(-1, 1, (200, 2)).astype(np.float32)
    x[0, 0] = 0  # The precision check has a branch for this.
    *moments, in_domain = in_openvino(model.to_onnx(), x.astype(float))
    assert np.isnan(moments).all() and not in_domain.any()
    mean, variance = oracle.moments(spec, x.astype(float))
    ours, spread, in_domain = in_openvino(model.to_onnx(dtype="float32"), x)
    assert np.abs((ours[:, 0] - mean) / np.sqrt(variance)).max() < 0.1
    np.testing.assert_allclose(spread[:, 0], variance, rtol=0.02)
    assert in_domain.all()


@pytest.mark.parametrize(
    ("dtype", "bits"), [(np.float64, 24), (np.float32, 11), (np.float32, 8), (np.float32, 24)]
)
def test_the_check_notices_a_matrix_with_fewer_bits(dtype, bits):
    xp = Tracer(1, dtype, dtype)
    graph = with_precision_check(Graph.of(xp.x, {}))
    for i, step in enumerate(steps := list(graph.steps)):
        if step.op is Op.CONSTANT and step.detail.shape == (2, 1):
            fraction, exponent = np.frexp(step.detail)
            steps[i] = step._replace(detail=np.ldexp(np.round(fraction * 2**bits), exponent - bits))
    (precise,) = compiled(Graph(tuple(steps), graph.outputs))(np.array([[0], [3]], dtype))
    assert precise.tolist() == [bits > np.finfo(dtype).nmant] * 2


def test_without_max_kl_a_coarse_file_warns_and_records_the_kl_that_other_points_give():
    spec = oracle.spec_for(
        {"type": "rbf"}, inputs=2, noise=1e-4, mean={"type": "constant", "value": 1e6}
    )
    model = distill.train(spec | {"y": spec["y"] + 1e6}, [[-2, 2], [-2, 2]], max_kl=None)
    with pytest.warns(distill.DistillWarning, match="float32 is too coarse"):
        file = model.to_onnx(dtype="float32")
    x = np.random.default_rng(5).uniform(-2, 2, (2_000, 2))
    mean, variance, _ = in_onnx_runtime(file, x.astype(np.float32))
    ours, exact = distill.Prediction(mean, variance, None, None), model.predict(x)
    kl = oracle.kl(ours, exact.mean[:, 0], exact.variance[:, 0]).mean()
    assert 0.5 < metadata_of(file)["float32_kl"] / kl < 20  # It is the larger of two averages.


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
