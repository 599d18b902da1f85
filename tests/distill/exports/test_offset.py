"""Adding 1e9 to y moves the means by 1e9 and changes nothing else, wherever the model is run."""

import numpy as np
import pytest
import torch

import distill
from distill.backends.onnx_session import open_session
from tests import oracle
from tests.compilers import answers_of, library_of
from tests.networks import small_network

OFFSET = 1e9
SPEC = oracle.spec_for({"type": "rbf", "lengthscale": 2.0}, rows=30, inputs=2, noise=1e-4)
X = np.random.default_rng(0).uniform(-2.3, 2.3, (40, 2)).astype(np.float32).astype(float)


@pytest.fixture(scope="module", params=["kernel", "neural"])
def shifted(request):
    spec = SPEC | {"y": SPEC["y"] + OFFSET, "mean": {"type": "constant", "value": OFFSET}}
    spec["bounds"] = [[-2, 2], [-2, 2]]
    model = distill.train(spec) if request.param == "kernel" else small_network(spec, inducing=20)
    return model.observe([[0.5, 0.5]], model.predict([0.5, 0.5]).mean + 0.01)


def test_every_runtime_and_export_gives_the_same_answers(shifted, tmp_path):
    mean, variance = shifted._state.posteriors[0].moments(X)
    served = shifted.predict(X, gradient=True)
    features, weights, factor = open_session(shifted.to_onnx(graph="features")).run(None, {"x": X})
    shifted.export_c(tmp_path / "m.c")
    library = library_of(tmp_path / "m.c")
    posterior = shifted.as_botorch().posterior(torch.tensor(X[:, None], dtype=torch.float32))
    answers = {
        "predict": (served.mean, served.variance),
        "onnx": open_session(shifted.to_onnx()).run(None, {"x": X})[:2],
        "features": (features[:, 0] @ weights[0], np.square(features[:, 0] @ factor[0]).sum(1)),
        "c": answers_of(library.model_predict, X, 1, 1)[1:],
        "casadi": [one.full() for one in shifted.as_casadi()(X.T)],
        "botorch": (posterior.mean.numpy(), posterior.variance.numpy()),
    }
    for name, (ours, spread) in answers.items():
        assert np.abs(np.ravel(ours) - mean).max() < 1e-4, name
        np.testing.assert_allclose(np.ravel(spread), variance, rtol=1e-3, err_msg=name)
    assert library.model_check() == 1
    step = np.array([1e-3, 0])
    above, below = (shifted._state.posteriors[0].moments(X + h)[0] for h in (step, -step))
    np.testing.assert_allclose(served.mean_gradient[:, 0, 0], (above - below) / 2e-3, atol=0.01)


@pytest.mark.parametrize("shifted", ["kernel"], indirect=True)
@pytest.mark.parametrize("graph", ["predict", "mean", "features"])
def test_float32_cannot_hold_the_mean_and_is_refused(shifted, graph, tmp_path):
    with pytest.raises(distill.DistillError, match="Subtract any large offset") as caught:
        shifted.export_onnx(tmp_path / "m.onnx", graph, dtype="float32")
    assert caught.value.code == "needs_float64"
    assert not list(tmp_path.iterdir())
