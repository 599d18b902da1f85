"""Small GPs, their models, and the exact answers from dense algebra."""

import warnings
from functools import cache

import numpy as np

import distill
from distill.hosting import HostedModel
from tests.networks import small_network
from tests.oracle import ONE_POINT as ONE_POINT

NOISE = 0.01
X = np.random.default_rng(0).uniform(-1, 1, (12, 3))
Y = np.stack([np.sin(2 * X[:, 0]) + X[:, 1], 10 + X[:, 2] ** 2], axis=1)
BOUNDS = [[-1, 1]] * 3
TWO_OUTPUTS = [
    {
        "kernel": {"type": "rbf", "lengthscale": 1.0},
        "noise_variance": NOISE,
        "x": X.tolist(),
        "y": y.tolist(),
        "input_names": ["a", "b", "c"],
        "output_name": name,
    }
    for name, y in zip(("lift", "=drag"), Y.T, strict=True)
]

ALLOYS = {
    "kernel": {
        "type": "product",
        "kernels": [{"type": "rbf", "dims": [0]}, {"type": "categorical", "dims": [1]}],
    },
    "noise_variance": NOISE,
    "x": [[0.0, "steel"], [1.0, "brass"], [2.0, "iron, cast"]],
    "y": [0.1, 0.7, 0.3],
    "input_names": ["load", "alloy"],
    "categories": {"alloy": ["steel", "brass", "iron, cast"]},
}

SHARES = ["resin", "filler", "solvent"]
MIXTURE = {
    "steps": {"resin": 2.5},
    "input_constraints": [{"sum": SHARES, "min": 100, "max": 100}],
}

# A teacher of a few rows is matched by the sparse GP alone, so training stops at its first check.
TINY_NETWORK = {"features": "neural", "effort": "fast", "width": 16, "depth": 1}
ENDLESS = {"features": "neural", "effort": "thorough", "target_kl": 0, "width": 512}


def points(count, seed=1):
    return np.random.default_rng(seed).uniform(-1, 1, (count, 3))


def exact(at, x=X, y=Y):
    """The posterior of `TWO_OUTPUTS` on the rows `x`, `y`: the N x p mean, the N x N covariance."""

    def kernel(a, b):
        return np.exp(-0.5 * ((a[:, None] - b[None]) ** 2).sum(axis=-1))

    weights = np.linalg.solve(kernel(x, x) + NOISE * np.eye(len(x)), kernel(x, at))
    return weights.T @ y, kernel(at, at) - kernel(at, x) @ weights


def quietly(make, *arguments, **keywords):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", distill.DistillWarning)
        return make(*arguments, **keywords)


@cache
def one_point():
    return HostedModel.of(quietly(distill.train, ONE_POINT, bounds=[[-10, 10]]))


@cache
def two_outputs():
    return HostedModel.of(quietly(distill.train, TWO_OUTPUTS, bounds=BOUNDS))


@cache
def alloys():
    return HostedModel.of(quietly(distill.train, ALLOYS))


@cache
def mixture():
    """Three shares that add to 100, one of them in steps, with one failed run."""
    resin, filler = np.array([[10, 20], [25, 60], [40, 10], [55, 30], [70, 5], [85, 12.5]]).T
    data = distill.Dataset(
        {"resin": resin, "filler": filler, "solvent": 100 - resin - filler},
        {"gloss": [1.0, 2.5, 3.0, 2.8, 1.5, None]},
        failed=[False] * 5 + [True],
        **MIXTURE,
    )
    bounds = [[0, 100]] * 3
    return HostedModel.of(quietly(distill.train, data, bounds, kernel="rbf", auto_refit=False))


@cache
def coating():
    """Two outputs of two inputs, of which one has steps. It refits only when it is asked to."""
    dose, heat = np.array(
        [[0.5, 20], [1.5, 60], [2.5, 40], [3.5, 80], [4.5, 30], [1, 70], [4, 55]]
    ).T
    outputs = {"gloss": 50 + 4 * np.sin(dose) + heat / 20, "cost": 2 * dose + heat / 50}
    data = distill.Dataset({"dose": dose, "heat": heat}, outputs, steps={"heat": 5}, log=[])
    bounds = {"dose": [0, 5], "heat": [20, 80]}
    return HostedModel.of(quietly(distill.train, data, bounds, kernel="rbf", auto_refit=False))


@cache
def network():
    return HostedModel.of(quietly(distill.train, TWO_OUTPUTS[0], bounds=BOUNDS, **TINY_NETWORK))


@cache
def unfaithful():
    """An untrained network on one inducing point, which only a gate that is off lets through."""
    untrained = {"inducing": 1, "block": 1, "max_seconds": 0.001, "max_kl": None}
    return HostedModel.of(quietly(small_network, TWO_OUTPUTS[0], BOUNDS, **untrained))


@cache
def redistilled_network():
    """`network` once it has taken in `points(10)`, each with its first input as its output."""
    x = points(10)
    return HostedModel.of(quietly(network().observe(x, x[:, 0]).redistill))
