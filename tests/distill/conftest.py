import numpy as np
import pytest

import distill
from distill.hosting import HostedModel
from tests import oracle
from tests.networks import small_network

KINDS = ("neural", "rough", "kernel", "mixed", "comparison")
RBF = {"type": "rbf", "lengthscale": [1.0, 1.5], "variance": 2.0}


@pytest.fixture(scope="session")
def spec():
    """A GP of two inputs, with y near 1,000."""
    spec = oracle.spec_for(RBF, rows=120, inputs=2, mean={"type": "constant", "value": 1000.0})
    return {**spec, "y": spec["y"] + 1000, "bounds": [[-2.5, 2.5], [-2.5, 2.5]]}


@pytest.fixture(scope="session")
def neural(spec):
    return distill.train(spec, features="neural")


@pytest.fixture(scope="session")
def rough_spec():
    """A GP of too high a rank for kernel features."""
    return oracle.spec_for({"type": "matern", "nu": 1.5, "lengthscale": 2.0}, rows=560, noise=0.01)


@pytest.fixture(scope="session")
def rough(rough_spec):
    """The network that the default options choose."""
    return distill.train(rough_spec)


@pytest.fixture(scope="session")
def kernel(spec):
    return distill.train(spec)


@pytest.fixture(scope="session")
def mixed():
    """Two outputs of a number, a level and a period, with a small network for each."""
    rng = np.random.default_rng(0)
    a, b, level = rng.uniform(-2, 2, 60), rng.uniform(-2, 2, 60), rng.integers(3, size=60)
    factors = [
        {"type": "matern", "nu": 2.5, "dims": [0], "lengthscale": 2.0},
        {"type": "categorical", "dims": [1], "lengthscale": 3.0},
        {"type": "periodic", "dims": [2], "period": 3.0, "lengthscale": 2.0},
    ]
    shared = {
        "kernel": {"type": "product", "kernels": factors},
        "x": np.column_stack([a, level, b]),
        "noise_variance": 0.1,
    }
    specs = [{**shared, "y": np.sin(a) + level / 2}, {**shared, "y": np.cos(2 * b) - a / 2}]
    detail = {"type": "rbf", "dims": [0, 2], "lengthscale": 0.5, "variance": 0.1}
    specs[1]["kernel"] = {"type": "sum", "kernels": [shared["kernel"], detail]}
    return small_network(specs, activation="tanh", target_kl=0.05)


@pytest.fixture(scope="session")
def comparison(spec):
    options = {"width": 12, "depth": 2, "activation": "tanh", "effort": "fast"}
    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.warns(distill.DistillWarning, match="for comp"),
    ):
        patch.setattr("distill.baselines.paper._FUNCTIONAL_STEPS", 3_000)
        return distill.train(spec, method="felbo_gp", **options)


@pytest.fixture(params=[kind + plus for plus in ("", "+") for kind in KINDS])
def model(request):
    """Each kind of student, and each after observations, one of them outside the bounds."""
    model = request.getfixturevalue(request.param.rstrip("+"))
    if not request.param.endswith("+"):
        return model
    x = points_in(model, 4, seed=9)
    x[0, 0] = model.bounds[0, 1] + 0.1
    return model.observe(x, model.predict(x).mean + 0.1)


def points_in(model, count, seed=1, reach=1.0):
    """Uniform in the bounds, which `reach` stretches about their centre."""
    rng = np.random.default_rng(seed)
    low, high = model.bounds.T
    x = (low + high) / 2 + reach * (high - low) * rng.uniform(-0.5, 0.5, (count, len(low)))
    for i in HostedModel.of(model).inputs.categorical:
        x[:, i] = rng.integers(high[i] + 1, size=count)
    return x


@pytest.fixture(name="points_in")
def _points_in():
    return points_in
