from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

import distill
from distill.backends.numpy_ops import NUMPY
from distill.gp.prior import Prior
from distill.options import Options
from distill.run import Run
from distill.teachers.fit import gram
from distill.teachers.fit.evidence import Hyperparameters, Standardised, _Objective, maximise

RNG = np.random.default_rng(0)
X = RNG.standard_normal((25, 2))[[0, *range(25)]]  # One input is repeated.
SAMPLE = Standardised(
    X, RNG.standard_normal(26), np.where(np.arange(26) < 9, 0.3, 0), np.arange(26) > 4
)
RBF = {"type": "rbf", "lengthscale": [0.7, 2.0], "variance": 1.5}
PERIODIC = {"type": "periodic", "period": [1.3, 4.0], "lengthscale": [0.8, 1.7]}
KERNELS = [
    RBF,
    *({**RBF, "type": "matern", "nu": nu} for nu in (0.5, 1.5, 2.5)),
    {**RBF, "type": "rational_quadratic", "alpha": 0.6},
    {"type": "sum", "kernels": [{"type": "product", "kernels": [RBF, PERIODIC]}, PERIODIC]},
    {"type": "polynomial", "degree": 3, "lengthscale": 3.0},
    {"type": "sum", "kernels": [{"type": "constant"}, {"type": "linear", "offset": 0.5}]},
]


def start(kernel):
    inputs = distill.Dataset(X, SAMPLE.y).inputs
    return Hyperparameters(Prior.parse({"kernel": kernel}, "").kernel.resolve(inputs, ""), 0.2)


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_loss_is_a_dense_gaussians_and_its_gradient_that_of_finite_differences(
    kernel, monkeypatch
):
    monkeypatch.setattr(gram, "_STRIP_VALUES", 150)
    objective = _Objective(start(kernel), SAMPLE, torch.device("cpu"))
    point = objective.start
    loss, gradient = objective(point)
    fit = objective.best
    covariance = fit.kernel.cross_covariance(NUMPY, X, X) + np.diag(
        SAMPLE.noise + 0.2 * SAMPLE.noise_weights
    )
    likelihood = stats.multivariate_normal(np.full(26, fit.mean), covariance).logpdf(SAMPLE.y)
    priors = sum(
        (((np.log(p.value) - p.centre) / p.spread) ** 2).sum() / 2 for p in objective.parameters
    )
    expected = -likelihood - 13 * np.log(2 * np.pi) + float(priors) + len(point)
    assert 26 * loss == pytest.approx(expected)
    steps = 1e-4 * np.eye(len(point))
    differences = [(objective(point + s)[0] - objective(point - s)[0]) / 2e-4 for s in steps]
    np.testing.assert_allclose(gradient, differences, atol=1e-4)


def test_a_start_that_cannot_catch_up_is_given_up():
    def iterations(rival):
        reports = []
        maximise(start(KERNELS[5]), SAMPLE, 60, Run(Options(), reports.append), rival)
        return len(reports)

    assert iterations(-1e4) < iterations(np.inf) / 2


LEVELS = [{"type": "categorical", "lengthscale": [0.6, 2.0]}]
LEVELS.append({"type": "embedded", "dims": [2], "points": [[0, 0], [1, 0], [0.3, 2]]})


@pytest.mark.parametrize(
    "kernel", [*KERNELS, *({"type": "product", "kernels": [RBF, one]} for one in LEVELS)]
)
def test_both_ways_to_a_gradient_agree(kernel):
    x = np.column_stack([X, np.arange(26) % 3, np.arange(26) % 2])
    inputs = distill.Dataset(x, SAMPLE.y, categories={"x2": [0, 1, 2], "x3": [0, 1]}).inputs
    first = Hyperparameters(Prior.parse({"kernel": kernel}, "").kernel.resolve(inputs, ""), 0.2)
    objective = _Objective(first, replace(SAMPLE, x=x), torch.device("cpu"))
    logs = np.log(np.hstack([one.value for one in objective.parameters]))
    ours, theirs = objective._by_differences(logs)[1], objective._by_autograd(logs)[1]
    np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=2e-3)
