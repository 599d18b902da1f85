"""Watson et al.'s method: Adam on the features, the prior precision and the noise."""

import math
from collections.abc import Iterator
from copy import deepcopy
from itertools import count, islice

import numpy as np
import torch

from distill.backends.ops import Floats
from distill.baselines.embedded import CHECK_EVERY, Embedded, Fit
from distill.baselines.features import SINGLE, features, initial_layers
from distill.baselines.objectives import (
    expected_likelihood_loss,
    functional_kl,
    marginal_likelihood_loss,
)
from distill.baselines.regression import Regression
from distill.run import Run
from distill.teachers.leave_one_out import log_likelihood

# The paper's network and recipe.
_WIDTH, _DEPTH = 50, 1
_RATE = 1e-3
_MEASUREMENT_POINTS = 100  # Each step uses this many measurement points.
# These are the most steps for the marginal likelihood, and for the functional losses.
_ML_STEPS, _FUNCTIONAL_STEPS = 10_000, 15_000
_HELD_OUT_ONE_IN = 10  # One row in this many is held out, to choose the number of steps.

# The learning rate is multiplied, and the steps are divided, by this factor, so that the weights
# can travel as far.
_RATE_FACTOR = {"fast": 5, "balanced": 1, "thorough": 1}


class Learner:
    """The trained parameters: the layers in float32, and the regression's logarithms in float64."""

    def __init__(self, inputs: int, noise: float, run: Run) -> None:
        options = run.options
        self._method, self._activation = options.method, options.activation or "leaky_relu"
        width, depth = options.width or _WIDTH, options.depth or _DEPTH
        self.layers = initial_layers([inputs, *[width] * depth], run.rng("weights"))
        self.log_precision = torch.from_numpy(np.zeros(width + 1)).requires_grad_()
        self.log_noise = self.log_precision.new_tensor(math.log(noise), requires_grad=True)

    @property
    def parameters(self) -> list[torch.Tensor]:
        return [*self.layers, self.log_precision, self.log_noise]

    def loss(self, rows: Embedded, prior: Embedded) -> torch.Tensor:
        """Return the method's loss. `prior` holds this step's measurement points."""
        if self._method == "marginal_likelihood":
            return marginal_likelihood_loss(self._regression(self._features(rows.u), rows))
        both = self._features(np.concatenate([rows.u, prior.u]))
        seen, asked = both.split([len(rows), len(prior)], dim=1)
        regression = self._regression(seen, rows)
        kl = functional_kl(regression, asked, prior)
        return kl if self._method == "paper_fkl" else kl + expected_likelihood_loss(regression)

    @torch.no_grad()
    def score(self, rows: Embedded, held_out: Embedded) -> float:
        """Return the log-likelihood of `held_out` under the regression on `rows`."""
        regression = self._regression(self._features(rows.u), rows)
        mean, variance = map(SINGLE.numpy, regression.predict(self._features(held_out.u)))
        noise = float(regression.noise) * held_out.variance
        return log_likelihood(held_out.y, mean, variance + noise)

    @torch.no_grad()
    def fit(self, rows: Embedded, steps: int) -> Fit:
        regression = self._regression(self._features(rows.u), rows)
        layers, noise = list(map(SINGLE.numpy, self.layers)), float(regression.noise)
        return Fit(layers, self._activation, regression.last_layer(), noise, steps)

    def _regression(self, features: torch.Tensor, rows: Embedded) -> Regression:
        return Regression(features, rows, self.log_noise, self.log_precision)

    def _features(self, u: Floats) -> torch.Tensor:
        return features(self.layers, self._activation, u)


def train(rows: Embedded, pool: Embedded, noise: float, run: Run, patience: float) -> Fit:
    """Train from the starting `noise`. `pool` is the functional prior at uniform points, if any.

    Held-out rows choose the number of steps, and the last layer then sees them too. Training stops
    when a share `patience` of the steps bring no gain, which is quicker but can end on a plateau.
    """
    full = _ML_STEPS if run.options.method == "marginal_likelihood" else _FUNCTIONAL_STEPS
    most, again = full // _RATE_FACTOR[run.options.effort], run.options.effort == "thorough"
    order, held = run.rng("held out").permutation(len(rows)), len(rows) // _HELD_OUT_ONE_IN
    kept, held_out = rows[order[held:]], rows[order[:held]]

    learner = Learner(rows.u.shape[1], noise, run)
    best, steps, chosen = -math.inf, 0, deepcopy(learner)
    share = 1 / 2 if again else 1.0
    part = run.part(0.0, share, "training the network")
    for step in _checks(descend(learner, kept, pool, run), most, part):
        score = learner.score(kept, held_out) if held else step
        if score > best:
            best, steps, chosen = score, step, deepcopy(learner)
        if step - steps >= patience * most:
            break

    if again and held:
        fresh, part = Learner(rows.u.shape[1], noise, run), run.part(share, 1.0)
        if steps in _checks(descend(fresh, rows, pool, run), steps, part):
            chosen = fresh
    return chosen.fit(rows, steps)


def descend(learner: Learner, rows: Embedded, pool: Embedded, run: Run) -> Iterator[int]:
    """Take steps of full-batch Adam, and yield the number of each."""
    rng, points = run.rng("measurement points"), min(_MEASUREMENT_POINTS, len(pool))
    rate = _RATE * _RATE_FACTOR[run.options.effort]
    optimizer = torch.optim.Adam(learner.parameters, lr=rate, fused=True)
    for step in count(1):
        start = rng.integers(len(pool) - points + 1)
        optimizer.zero_grad()
        learner.loss(rows, pool[start : start + points]).backward()
        optimizer.step()
        yield step


def _checks(descent: Iterator[int], steps: int, run: Run) -> Iterator[int]:
    """Take up to `steps` steps while there is time, and yield the step at each check."""
    for step in islice(descent, CHECK_EVERY - 1, steps, CHECK_EVERY):
        yield step
        run.report(step / steps)
        if run.out_of_time:
            return
