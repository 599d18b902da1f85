"""Train a network's mean and variance, until they meet the target or it is seen that they won't."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import torch

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Tensor
from distill.backends.torch_ops import TorchOps
from distill.gp.prior import OutputScaling
from distill.posterior.layers import through
from distill.posterior.mean_units import MeanUnits
from distill.posterior.network import NetworkPosterior
from distill.run import Run
from distill.runtime.runner import evaluator
from distill.students.course import Course
from distill.students.neural.descent import Budget, Standardiser, as_layers, descend, first_matrices
from distill.students.neural.fkl import marginal_kl
from distill.students.targets import Standing, Targets, aim
from distill.students.worst import worst_points

Curve: TypeAlias = tuple[tuple[int, float], ...]

_BATCH = 512  # Its products then take about as long as the optimiser's own step.
_HARD_IN_A_BATCH = 32  # From the searches: enough to mend the worst, too few to bend the average.
_HARD_POINTS = 256  # Kept from each search.
_FIRST_SEARCH = 200  # Steps; before it, errors are everywhere. There is one at each doubling.
_GAIN = 2.0  # Of the starting weights, which keeps the units' spread through the layers.
# A noise-free teacher's variance falls to 0 at its data. No network follows that, so it is trained
# towards a slightly larger one, which errs on the cautious side.
_FLOOR_OF_A_LOW_VARIANCE = 1e-3
# A step is cheap, and real rows are harder than sampled points. So once the aim is met, training
# goes on to this share of it, for at most so many times the steps.
_WELL_MET, _PATIENCE = 1 / 3, 2
_HOPE = (
    0.3  # Added to the power by which the KL has been falling, as the falling rate speeds it up.
)


class Trained(NamedTuple):
    network: NetworkPosterior
    standing: Standing
    curve: Curve


class _Examples(NamedTuple):
    """In the network's own units."""

    inputs: Tensor
    mean: Tensor
    log_variance: Tensor

    def drawn(self, count: int, rng: np.random.Generator) -> list[Tensor]:
        rows = torch.from_numpy(rng.integers(len(self.mean), size=count)).to(self.mean.device)
        return [column[rows] for column in self]

    def join(self, other: Sequence[Tensor]) -> Self:
        return type(self)(*(torch.cat(pair) for pair in zip(self, other, strict=True)))


class MomentsTrainer:
    """Of `network`, beside `mean`. Unless `warm`, only the shapes of its layers count."""

    def __init__(
        self,
        network: NetworkPosterior,
        mean: MeanUnits | None,
        warm: bool,
        course: Course,
        run: Run,
    ) -> None:
        self._course, self._run, self._xp = course, run, TorchOps(run.device, torch.float32)
        d = len(course.scorer.sampler.spread)
        self._inputs = evaluator(network.inputs, d)
        self._carried = evaluator(mean or (lambda xp, x: xp.fill(x, 0.0)), d)
        self._learns_mean, self._warm = mean is None, warm
        x = course.validation.points.x
        inputs = self._inputs(x)
        self._standardised = Standardiser(inputs, network.embedding.width)
        self._validation = self._xp.constant(self._standardised(inputs)), self._carried(x)[:, 0]
        self._network = network if warm else self._scaled(network)

    def train(self, budget: Budget, *, last_hope: bool) -> Trained:
        """The best network seen. Unless it is the `last_hope`, a hopeless one is given up."""
        run, validation, rng = self._run, self._course.validation, self._run.rng("batches")
        self._hard: _Examples | None = None
        best: tuple[Standing, list[Floats]] | None = None
        first_met, curve = math.inf, dict[int, float]()
        for step, weights in descend(
            self._start(), partial(self._loss, rng), budget, self._xp, run
        ):
            standing = validation.standing(*self._answers(weights, *self._validation), run.options)
            if best is None or (not standing.met, standing.kl) < (not best[0].met, best[0].kl):
                best = standing, [self._xp.numpy(weight) for weight in weights]
            curve[step] = standing.kl
            run.report(step / budget.steps, standing.kl)
            first_met = min(first_met, step) if standing.met else first_met
            if standing.met and standing.kl <= _WELL_MET * aim(run.options):
                break
            if step >= _PATIENCE * first_met:
                break
            if step >= _FIRST_SEARCH and math.log2(step / _FIRST_SEARCH).is_integer():
                if not last_hope and _foreseen(curve, step, budget.steps) > aim(run.options):
                    break
                self._search(weights, rng)
        assert best is not None
        network = replace(self._network, layers=self._standardised.layers(best[1]))
        return Trained(
            network, best[0], tuple(pair for pair in curve.items() if pair[1] < math.inf)
        )

    def _scaled(self, network: NetworkPosterior) -> NetworkPosterior:
        """With outputs of 0 as the teacher's usual answer, and 1 as a usual departure from it."""
        points = self._course.validation.points
        rest = points.mean - self._validation[1]
        usual = math.exp(np.log(points.variance).mean() / 2)
        output = OutputScaling(shift=rest.mean(), scale=math.hypot(rest.std(), usual / 10))
        return replace(network, output=output, usual_std=usual)

    def _start(self) -> list[Floats]:
        layers = self._network.layers
        if self._warm:
            return self._standardised.matrices(layers)
        widths = [len(layer.weight) for layer in layers]
        matrices = first_matrices(widths, _GAIN, self._run.rng("weights"))
        if self._learns_mean:
            e = self._network.embedding.width
            matrices[0][e:-1] *= TUNE.get("quiet", 0.2)
            matrices[0] *= TUNE.get("first", 3)
        return [*matrices, np.zeros((widths[-1] + 1, 2))]

    @cached_property
    def _examples(self) -> _Examples:
        course = self._course
        return self._examples_at(course.with_means if self._learns_mean else course.targets)

    def _examples_at(self, targets: Targets) -> _Examples:
        output, usual = self._network.output, self._network.usual_std
        floor = _FLOOR_OF_A_LOW_VARIANCE * np.quantile(self._course.first.variance, 0.25)
        columns = (
            self._standardised(self._inputs(targets.x)),
            (targets.mean - self._carried(targets.x)[:, 0] - output.shift) / usual,
            np.log((targets.variance + floor) / usual**2),
        )
        return _Examples(*map(self._xp.constant, columns))

    def _loss(self, rng: np.random.Generator, weights: list[Tensor]) -> Tensor:
        batch = _Examples(*self._examples.drawn(_BATCH, rng))
        if self._hard:
            batch = batch.join(self._hard.drawn(_HARD_IN_A_BATCH, rng))
        mean, log_std = self._head(weights, batch.inputs).T
        error = mean * (self._network.output.scale / self._network.usual_std) - batch.mean
        return marginal_kl(error, 2 * log_std, batch.log_variance)

    def _head(self, weights: list[Tensor], inputs: Tensor) -> Tensor:
        *hidden, head = as_layers(weights)
        return self._xp.affine(through(self._xp, inputs, hidden, self._network.activation), *head)

    def _answers(
        self, weights: list[Tensor], inputs: Tensor, carried: Floats
    ) -> tuple[Floats, Floats]:
        mean, std = self._network.decoded(NUMPY, self._xp.numpy(self._head(weights, inputs)))
        return carried + mean[:, 0], std[:, 0] ** 2

    def _search(self, weights: list[Tensor], rng: np.random.Generator) -> None:
        def answers(x: Floats) -> tuple[Floats, Floats]:
            inputs = self._xp.constant(self._standardised(self._inputs(x)))
            return self._answers(weights, inputs, self._carried(x)[:, 0])

        course = self._course
        known = course.first[rng.integers(len(course.first), size=_BATCH)]
        found = worst_points(answers, course.scorer, known, rng, self._run)[0]
        hard = self._examples_at(found[:_HARD_POINTS])
        self._hard = self._hard.join(hard) if self._hard else hard


def _foreseen(curve: Mapping[int, float], step: int, steps: int) -> float:
    """The KL at the last step, if it goes on falling as a power of the step."""
    now, before = curve[step], curve[step // 2]
    if not 0 < now < math.inf:
        return now
    return float(
        now * (step / steps) ** (max(math.log2(before / now), 0) + TUNE.get("hope", _HOPE))
    )


TUNE = {}
