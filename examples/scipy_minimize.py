"""Minimise a distilled model with SciPy, using its analytic gradients."""

import numpy as np
from scipy import optimize

import distill

BOUNDS = np.array([[-2.0, 2.0], [-1.0, 1.0]])
CAUTION = 2.0


def experiment(x):
    """The six-hump camel function, whose minimum is -1.032."""
    a, b = x[..., 0], x[..., 1]
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + (4 * b**2 - 4) * b**2


random = np.random.default_rng(0)
x = random.uniform(*BOUNDS.T, size=(150, 2))
y = experiment(x) + random.normal(0, 0.02, len(x))
model = distill.train(distill.Dataset(x, y), bounds=BOUNDS, effort="fast")


def pessimistic(point):
    """`mean + CAUTION * std` and its gradient: low only where the model is sure that it is."""
    p = model.predict(point, gradient=True, precision="float64")
    gradient = p.mean_gradient + CAUTION * p.variance_gradient / (2 * p.std.item())
    return (p.mean + CAUTION * p.std).item(), gradient.ravel()


starts = random.uniform(*BOUNDS.T, size=(10, 2))
results = [optimize.minimize(pessimistic, start, jac=True, bounds=BOUNDS) for start in starts]
best = min(results, key=lambda result: result.fun).x
p = model.predict(best)
print(f"at {best.round(3)}: predicted {p.mean.item():.3f}, std {p.std.item():.3f}")
print(f"true value {experiment(best):.3f}")
