import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings

import distill
from tests import oracle
from tests.oracle import FLOAT32, FLOAT64

ALONE = """
import sys, numpy, onnxruntime
outputs = onnxruntime.InferenceSession(sys.argv[1]).run(None, {"x": numpy.load(sys.argv[2])})
numpy.savez(sys.argv[3], *outputs)
assert "distill" not in sys.modules
"""


def run(model, graph, x, **options):
    session = onnxruntime.InferenceSession(model.to_onnx(graph=graph, **options))
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"x": x}), strict=True))


@pytest.mark.parametrize("rows", [1, 7, 1000])
@pytest.mark.parametrize("graph", ["predict", "gradient"])
def test_the_file_equals_predict_inside_and_outside_the_bounds(model, points_in, graph, rows):
    x = points_in(model, rows, reach=1.3)
    prediction, outputs = model.predict(x, gradient=True), run(model, graph, x)
    gradients = ["mean_gradient", "variance_gradient"] * (graph == "gradient")
    assert list(outputs) == ["mean", "variance", "in_domain", *gradients]
    for name, values in outputs.items():
        np.testing.assert_allclose(values, getattr(prediction, name), atol=FLOAT32, strict=True)


def test_the_file_needs_nothing_but_onnx_runtime(mixed, points_in, tmp_path):
    x = points_in(mixed, 7)
    mixed.export_onnx(tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", x)
    command = [sys.executable, "-c", ALONE, "model.onnx", "x.npy", "answers.npz"]
    subprocess.run(command, cwd=tmp_path, check=True)
    with np.load(tmp_path / "answers.npz") as answers:
        np.testing.assert_allclose(answers["arr_0"], mixed.predict(x).mean, atol=FLOAT32)
        np.testing.assert_allclose(answers["arr_1"], mixed.predict(x).variance, atol=FLOAT32)


@pytest.mark.parametrize("rows", [1, 7, 1000])
def test_features_and_their_last_layer_reproduce_the_prediction(model, points_in, rows):
    x = points_in(model, rows, reach=1.3)
    features, weights, factor = run(model, "features", x).values()
    mean = np.einsum("npf,pf->np", features, weights)
    variance = (np.einsum("npf,pfk->npk", features, factor) ** 2).sum(-1)
    np.testing.assert_allclose(mean, model.predict(x).mean, atol=FLOAT32)
    np.testing.assert_allclose(variance, model.predict(x).variance, rtol=FLOAT32 * 10)


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("graph", ["predict", "gradient", "features"])
def test_files_are_valid_standard_onnx(model, graph, precision):
    proto = onnx.load_from_string(model.to_onnx(graph=graph, precision=precision))
    onnx.checker.check_model(proto, full_check=True)
    assert {node.domain for node in proto.graph.node} == {""}


def test_metadata_describes_inputs_and_levels(mixed):
    proto = onnx.load_from_string(mixed.to_onnx())
    metadata = {entry.key: json.loads(entry.value) for entry in proto.metadata_props}
    assert metadata["format_version"] == 3
    assert metadata["inputs"] == ["x0", "x1", "x2"]
    assert metadata["categories"] == {"x1": [0, 1, 2]}
    assert metadata["noise_variance"] == pytest.approx([0.1, 0.1])


def test_the_graph_flags_an_index_that_is_no_level_and_is_cautious_there(mixed):
    outputs = run(mixed, "predict", np.array([[0, 1, 0], [0, 0.5, 0], [0, 7, 0.0]]))
    assert outputs["in_domain"].tolist() == [True, False, False]
    assert (outputs["variance"][1:] > 0.2).all()


@settings(max_examples=20)
@given(oracle.kernel_trees)
def test_every_kernel_tree_survives_onnx_runtimes_optimiser_in_float64(kernel):
    spec = oracle.spec_for(kernel)
    x = np.vstack([spec["x"][:3], np.random.default_rng(1).uniform(-3, 3, (5, 3))])
    outputs = run(distill.train(spec), "predict", x)
    tolerance = FLOAT64 * max(oracle.gram(kernel, x, x).max(), 1)
    expected = oracle.moments(spec, x)
    np.testing.assert_allclose(outputs["mean"][:, 0], expected[0], atol=tolerance)
    np.testing.assert_allclose(outputs["variance"][:, 0], expected[1], atol=tolerance)


def test_a_neural_file_stays_under_a_megabyte(neural):
    assert len(neural.to_onnx()) < 2**20


def test_an_unknown_graph_is_refused(kernel):
    with pytest.raises(distill.DistillError, match=r"graph: unknown value 'feature'.*'features'"):
        kernel.to_onnx(graph="feature")


def test_the_mean_graph_has_no_variance(model, points_in):
    x = points_in(model, 9, reach=1.3)
    outputs, prediction = run(model, "mean", x), model.predict(x)
    assert list(outputs) == ["mean", "in_domain"]
    np.testing.assert_allclose(outputs["mean"], prediction.mean, atol=FLOAT32)
    assert np.array_equal(outputs["in_domain"], prediction.in_domain)


@pytest.mark.parametrize("observed", [0, 2])
def test_a_kernel_students_mean_graph_grows_with_its_rows_and_not_their_square(observed):
    spec = oracle.spec_for({"type": "matern", "nu": 0.5}, rows=300)
    model = distill.train(spec, features="kernel", target_kl=1e-9)
    model = model.observe(np.eye(3)[:observed], [1, 2]) if observed else model
    assert len(model.to_onnx(graph="mean")) < 300 * 100 < 300**2 * 4 < len(model.to_onnx())
