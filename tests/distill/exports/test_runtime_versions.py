"""No release of ONNX Runtime that we allow loses digits of a float64 graph as it optimises it."""

import json
import subprocess
import sys
import tomllib
from functools import cache

import numpy as np
import pytest

import distill
from distill.backends.graph import Graph
from distill.backends.numpy_ops import NUMPY
from distill.backends.onnx_emitter import to_onnx
from distill.backends.tracer import Tracer
from tests import oracle
from tests.service.harness import ROOT, environment
from tests.versions import environment_with

RUN_ALL = """
import json, pathlib, numpy, onnxruntime
answers = {"version": onnxruntime.__version__}
for path in pathlib.Path().glob("*.onnx"):
    outputs = onnxruntime.InferenceSession(path).run(None, {"x": numpy.load(path.stem + ".npy")})
    answers[path.stem] = [output.tolist() for output in outputs]
print(json.dumps(answers))
"""
X = np.random.default_rng(0).uniform(-2, 2, (50, 2)).astype(np.float32).astype(float)
MATRIX = np.array([[0.3, -1.1], [0.7, 0.2]])
SPEC = oracle.spec_for({"type": "rbf", "lengthscale": 2.0, "variance": 1.1}, 150, 2, noise=1e-9)
# Each is a pattern that some optimiser rewrites with a float32 number.
PATTERNS = {
    "factor_before": lambda xp, x: (x * 0.1) @ MATRIX,
    "factor_after": lambda xp, x: (x @ MATRIX) * 0.1,
    "divisor_after": lambda xp, x: (x @ MATRIX) / 0.1,
    "factor_near_one": lambda xp, x: xp.exp(xp.sin(x) * (1 + 1e-8)),
    "divisor_near_one": lambda xp, x: xp.exp(xp.sin(x) / (1 - 1e-8)),
    "term_near_zero": lambda xp, x: (x * 1e-60 + 1e-61) * 3e60,
    "minus_near_zero": lambda xp, x: (x * 1e-60 - 1e-61) * 3e60,
    "activations": lambda xp, x: xp.softplus(xp.silu(xp.tanh(xp.affine(x, MATRIX, MATRIX[0])))),
}


@pytest.fixture(scope="module")
def model():
    return distill.train(SPEC, [[-2, 2], [-2, 2]], features="kernel")


@pytest.fixture(scope="module")
def answers_in(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    files = {graph: model.to_onnx(graph=graph) for graph in ("predict", "gradient", "features")}
    files["single"] = model.to_onnx(dtype="float32")
    for name, formula in PATTERNS.items():
        xp = Tracer(2, np.float64)
        files[name] = to_onnx(Graph.of(xp.x, {"y": (formula(xp, xp.x), (2,))}), name)
    for name, file in files.items():
        (folder / f"{name}.onnx").write_bytes(file)
        np.save(folder / f"{name}.npy", X.astype(np.float32) if name == "single" else X)

    @cache
    def answers_in(release):
        env = environment() if release == "pinned" else environment_with(f"onnxruntime-{release}")
        command = [sys.executable, "-c", RUN_ALL]
        return json.loads(subprocess.check_output(command, cwd=folder, env=env))

    return answers_in


@pytest.fixture(params=["oldest", "1.31", "pinned"])
def answers(request, answers_in):
    return answers_in(request.param)


def test_the_oldest_is_the_oldest_that_we_allow(answers_in):
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"onnxruntime>={answers_in('oldest')['version'].removesuffix('.0')}" in needed
    assert answers_in("1.31")["version"] == "1.31.1"


def test_no_pattern_is_narrowed(answers):
    for name, formula in PATTERNS.items():
        np.testing.assert_allclose(answers[name][0], formula(NUMPY, X), rtol=1e-13, err_msg=name)


def test_a_gp_with_little_noise_is_right(answers):
    mean, variance = oracle.moments(SPEC, X)
    features, weights, factor = map(np.array, answers["features"])
    of_features = features[:, 0] @ weights[0], np.square(features[:, 0] @ factor[0]).sum(axis=1)
    files = [answers[name] for name in ("predict", "gradient", "single")]
    assert all(all(outputs[2]) for outputs in files)
    for ours, spread, *_ in [*files, of_features]:
        assert np.abs((np.ravel(ours) - mean) / np.sqrt(variance)).max() < 0.1
        np.testing.assert_allclose(np.ravel(spread), variance, rtol=0.02)
