"""A dense GP, written from the formulas in docs/gp-spec.md. It shares no code with the library."""

import numpy as np
from hypothesis import strategies as st

# Of the prior's scale: between two float64 computations, and against a float32 network.
FLOAT64 = 1e-9
FLOAT32 = 1e-4

ONE_POINT = {
    "kernel": {"type": "rbf", "lengthscale": 1.0, "variance": 1.0},
    "mean": {"type": "constant", "value": 0.0},
    "noise_variance": 0.25,
    "x": [[0.0]],
    "y": [1.0],
}


def gram(node, a, b):
    kind, variance = node["type"], node.get("variance", 1.0)
    if kind in ("sum", "product"):
        parts = [gram(child, a, b) for child in node["kernels"]]
        return variance * (np.sum if kind == "sum" else np.prod)(parts, axis=0)
    dims = node.get("dims", list(range(a.shape[1])))
    a, b = a[:, None, dims], b[None, :, dims]
    scale = np.asarray(node.get("lengthscale", 1.0))
    r = np.linalg.norm((a - b) / scale, axis=-1)
    dot = (a * b / scale**2).sum(-1)
    alpha, s = node.get("alpha", 1.0), np.sqrt(2 * node.get("nu", 2.5)) * r
    sines = np.sin(np.pi * (a - b) / np.asarray(node.get("period", 1.0)))
    formulas = {
        "rbf": lambda: np.exp(-(r**2) / 2),
        "matern": lambda: np.exp(-s) * {0.5: 1, 1.5: 1 + s, 2.5: 1 + s + s**2 / 3}[node["nu"]],
        "rational_quadratic": lambda: (1 + r**2 / (2 * alpha)) ** -alpha,
        "periodic": lambda: np.exp(-2 * (sines**2 / scale**2).sum(-1)),
        "linear": lambda: node.get("offset", 0.0) + dot,
        "polynomial": lambda: (node.get("offset", 1.0) + dot) ** node.get("degree", 2),
        "constant": lambda: np.ones_like(r),
        "categorical": lambda: np.exp(-((a != b) / scale).sum(-1)),
    }
    return variance * formulas[kind]()


def posterior(spec, points):
    """The mean and the latent covariance. Levels must be given as numbers."""
    x, y, points = (np.asarray(values, dtype=float) for values in (spec["x"], spec["y"], points))
    stated = spec.get("mean", {})

    def mean(z):
        weights = np.broadcast_to(stated.get("weights", 0.0), z.shape[1])
        return stated.get("value", 0.0) + stated.get("bias", 0.0) + z @ weights

    kernel = spec["kernel"]
    total = gram(kernel, x, x) + np.diag(np.broadcast_to(spec["noise_variance"], len(x)))
    cross = gram(kernel, points, x)
    gain = np.linalg.solve(total, cross.T).T
    return mean(points) + gain @ (y - mean(x)), gram(kernel, points, points) - gain @ cross.T


def moments(spec, points):
    mean, covariance = posterior(spec, points)
    return mean, covariance.diagonal()


def std_of(spec):
    """The posterior std as a function of points, for searches that call it often."""
    x, kernel = np.asarray(spec["x"], dtype=float), spec["kernel"]
    total = gram(kernel, x, x) + np.diag(np.broadcast_to(spec["noise_variance"], len(x)))
    inverse_root = np.linalg.inv(np.linalg.cholesky(total))

    def std(points):
        prior = np.concatenate(
            [gram(kernel, part, part).diagonal() for part in np.array_split(points, 16)]
        )
        return np.sqrt(prior - np.square(gram(kernel, points, x) @ inverse_root.T).sum(axis=1))

    return std


def kl(prediction, mean, variance, output=0):
    ratio = prediction.variance[:, output] / variance
    return ((prediction.mean[:, output] - mean) ** 2 / variance + ratio - 1 - np.log(ratio)) / 2


def with_rows(spec, x, y):
    return {**spec, "x": np.vstack([spec["x"], x]), "y": np.append(spec["y"], y)}


def spec_for(kernel, rows=20, inputs=3, noise=0.05, seed=0, **fields):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (rows, inputs))
    y = np.sin(x).sum(1) + np.sqrt(np.mean(noise)) * rng.standard_normal(rows)
    return {"kernel": kernel, "x": x, "y": y, "noise_variance": noise, **fields}


LEAVES = [
    {"type": "rbf", "lengthscale": [0.7, 1.5, 2.0], "variance": 1.7},
    {"type": "matern", "nu": 0.5, "lengthscale": 1.3},
    {"type": "matern", "nu": 1.5, "lengthscale": [1.1, 0.6], "dims": [2, 0]},
    {"type": "matern", "nu": 2.5, "lengthscale": 1.4, "variance": 0.6},
    {"type": "rational_quadratic", "alpha": 0.7, "lengthscale": 1.2},
    {"type": "periodic", "period": [1.5, 2.5], "lengthscale": 1.3, "dims": [0, 1]},
    {"type": "linear", "lengthscale": [1.0, 2.0, 3.0], "offset": 0.2},
    {"type": "polynomial", "degree": 3, "lengthscale": 3.0},
    {"type": "constant", "variance": 0.8},
]

kernel_trees = st.recursive(
    st.sampled_from(LEAVES),
    lambda children: st.fixed_dictionaries(
        {
            "type": st.sampled_from(["sum", "product"]),
            "kernels": st.lists(children, min_size=2, max_size=3),
            "variance": st.floats(0.3, 2),
        }
    ),
    max_leaves=4,
)
