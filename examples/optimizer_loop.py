"""Bayesian optimisation over HTTP: distil, then propose, evaluate and observe.

Start `gp-distill serve`, then run this. `DISTILL_URL` and `DISTILL_TOKEN` name another service.
"""

import numpy as np
from scipy import optimize
from scipy.stats import qmc

import distill

NAME = "branin"
BOUNDS = np.array([[-5.0, 10.0], [0.0, 15.0]])
FIRST_POINTS, STEPS, REFIT_EVERY = 16, 20, 10
EXPLORATION = 2.0


def experiment(x):
    """Stands for what is costly to measure: Branin's function, whose minimum is 0.398."""
    a, b = x[..., 0], x[..., 1]
    valley = b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def propose(client, random):
    """Minimise the lower confidence bound, mean - EXPLORATION * std."""

    def bound_and_gradient(x):
        p = client.predict(NAME, x, gradient=True, precision="float64")
        std = max(p.std.item(), 1e-9)
        gradient = p.mean_gradient - EXPLORATION * p.variance_gradient / (2 * std)
        return p.mean.item() - EXPLORATION * std, gradient.ravel()

    candidates = random.uniform(*BOUNDS.T, size=(1000, len(BOUNDS)))
    p = client.predict(NAME, candidates)
    start = candidates[np.argmin(p.mean - EXPLORATION * p.std)]
    return optimize.minimize(bound_and_gradient, start, jac=True, bounds=BOUNDS).x


def main():
    random = np.random.default_rng(0)
    x = qmc.scale(qmc.Sobol(len(BOUNDS), seed=0).random(FIRST_POINTS), *BOUNDS.T)
    y = experiment(x)
    best = y.min()
    with distill.Client() as client:
        data = distill.Dataset(x, y, noise_variance=1e-4)
        client.distill(data, name=NAME, bounds=BOUNDS, effort="fast").wait()
        print(f"distilled {FIRST_POINTS} points: best {best:.3f}")
        for step in range(1, STEPS + 1):
            point = propose(client, random)
            value = experiment(point)
            observed = client.observe(NAME, point, value)
            best = min(best, value)
            print(f"step {step}: measured {value:.3f}, version {observed.version}, best {best:.3f}")
            if step % REFIT_EVERY == 0 and step < STEPS:
                client.redistill(NAME, refit=True).wait()


if __name__ == "__main__":
    main()
