"""Watson et al.'s training: Adam on the features, the prior precision and the noise."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from distill.backends.ops import Floats
from distill.baselines.embedded import Embedded, Fit, first_layers
from distill.baselines.features import Features
from distill.baselines.objectives import Gradient
from distill.baselines.regression import Regression
from distill.posterior.base import LastLayer
from distill.run import Run
from distill.teachers.held_out import log_likelihood

_MEASUREMENT_POINTS = 100
_WIDTH = 50
_ML_STEPS, _FUNCTIONAL_STEPS = 10_000, 15_000
_CHECK_EVERY = 50
_BETAS, _EPSILON = (0.9, 0.999), 1e-8
_RATE = 1e-3
_HASTE = {"fast": 5, "balanced": 1, "thorough": 1}  # Times the rate, for as many times fewer steps.


class Learner:
    """What is learned, as views of one vector."""

    def __init__(self, inputs: int, noise: float, run: Run) -> None:
        options = run.options
        self._method, self._activation = options.method, options.activation or "leaky_relu"
        width = options.width or _WIDTH
        layers = first_layers([inputs] + [width] * (options.depth or 1), run.rng("weights"))
        parts = [*layers, np.zeros(width + 1), np.log([noise])]
        self.vector = np.concatenate(parts, axis=None)
        views = np.split(self.vector, np.cumsum([part.size for part in parts[:-1]]))
        *self.layers, self.log_precision, self.log_noise = (
            view.reshape(part.shape) for view, part in zip(views, parts, strict=True)
        )

    @property
    def noise(self) -> float:
        return math.exp(self.log_noise[0])

    def gradient(self, rows: Embedded, prior: Embedded) -> Floats:
        """Of the method's loss by `vector`. `prior` holds this step's measurement points."""
        n, noise = len(rows), self.noise
        features = Features(self.layers, self._activation, np.concatenate([rows.u, prior.u]).T)
        seen, asked = features.values[:, :n], features.values[:, n:]
        weights = (noise * rows.variance).astype(np.float32) ** -0.5
        design = np.empty((len(seen) + 1, n), np.float32)
        np.multiply(seen, weights, out=design[:-1])
        design[-1] = rows.y * weights
        precise = design.astype(np.float64)  # In float32, rounding would swamp the prior.
        regression = Regression(precise @ precise.T, np.exp(self.log_precision))
        by, by_units = Gradient(regression), np.empty_like(features.values[:-1])
        if self._method == "marginal_likelihood":
            by.add_marginal_likelihood(n)
        else:
            by_units[:, n:] = by.add_kl(asked.astype(np.float64), noise, prior)[:-1]
            if self._method != "paper_fkl":
                by.add_expected_likelihood(n)
        by_design = (by.moments + by.moments.T)[:-2].astype(np.float32) @ design
        np.multiply(by_design, weights, out=by_units[:, :n])
        by_log_noise = by.log_noise - np.vdot(by.moments, regression.moments)
        by_logs = np.append(by.precision * regression.precision, by_log_noise)
        return np.concatenate([*features.gradients(by_units), by_logs], axis=None)

    def score(self, rows: Embedded, held_out: Embedded) -> float:
        mean, variance = self._regression(rows).predict(self._features(held_out))
        return log_likelihood(held_out.y, mean, variance + self.noise * held_out.variance)

    def fit(self, rows: Embedded, steps: int) -> Fit:
        regression = self._regression(rows)
        weights = LastLayer(regression.mean, regression.factor)
        return Fit([a.copy() for a in self.layers], self._activation, weights, self.noise, steps)

    def _regression(self, rows: Embedded) -> Regression:
        noise, precision = self.noise * rows.variance, np.exp(self.log_precision)
        return Regression.of(self._features(rows), rows.y, noise, precision)

    def _features(self, sample: Embedded) -> Floats:
        return Features(self.layers, self._activation, sample.u.T).values.T.astype(np.float64)


def train(rows: Embedded, pool: Embedded, noise: float, run: Run, patience: float) -> Fit:
    """From the starting `noise`. `pool` is the functional prior at uniform points, if there is one.

    A tenth of the rows choose the number of steps, and the last layer then sees them too. Giving
    up when a share `patience` of the steps bring no gain is quicker, but can end on a plateau.
    """
    full = _ML_STEPS if run.options.method == "marginal_likelihood" else _FUNCTIONAL_STEPS
    most, again = full // _HASTE[run.options.effort], run.options.effort == "thorough"
    order, tenth = run.rng("held out").permutation(len(rows)), len(rows) // 10
    kept, held_out = rows[order[tenth:]], rows[order[:tenth]]

    learner = Learner(rows.u.shape[1], noise, run)
    best, steps, vector = -math.inf, 0, learner.vector.copy()
    part = run.part(0.0, 0.5 if again else 1.0, "training the network")
    for step in _checks(descend(learner, kept, pool, run), most, part):
        score = learner.score(kept, held_out) if tenth else step
        if score > best:
            best, steps, vector = score, step, learner.vector.copy()
        if step - steps >= patience * most:
            break
    learner.vector[:] = vector

    if again and tenth:
        fresh, part = Learner(rows.u.shape[1], noise, run), run.part(0.5, 1.0)
        if steps in _checks(descend(fresh, rows, pool, run), steps, part):  # Or time ran out.
            learner = fresh
    return learner.fit(rows, steps)


def descend(learner: Learner, rows: Embedded, pool: Embedded, run: Run) -> Iterator[int]:
    """Adam, for as many steps as are asked of it."""
    rate, rng = _RATE * _HASTE[run.options.effort], run.rng("measurement points")
    (a, b), count = _BETAS, min(_MEASUREMENT_POINTS, len(pool))
    mean, square, step = np.zeros_like(learner.vector), np.zeros_like(learner.vector), 0
    while True:
        start = rng.integers(len(pool) - count + 1)
        gradient, step = learner.gradient(rows, pool[start : start + count]), step + 1
        mean += (1 - a) * (gradient - mean)
        square += (1 - b) * (gradient * gradient - square)
        learner.vector -= rate / (1 - a**step) * mean / (np.sqrt(square / (1 - b**step)) + _EPSILON)
        yield step


def _checks(descent: Iterator[int], steps: int, run: Run) -> Iterator[int]:
    """Take up to `steps` steps while there is time, and pause at every few."""
    for step in islice(descent, _CHECK_EVERY - 1, steps, _CHECK_EVERY):
        yield step
        run.report(step / steps)
        if run.out_of_time:
            return
