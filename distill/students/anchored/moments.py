"""Train a network's mean and variance, until they meet the target or it is seen that they won't."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import torch

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Tensor
from distill.backends.torch_ops import TorchOps
from distill.gp.prior import OutputScaling
from distill.posterior.anchored import AnchoredNetwork
from distill.posterior.layers import through
from distill.posterior.mean_units import MeanUnits
from distill.run import Run
from distill.runtime.runner import evaluator
from distill.students.anchored.fkl import marginal_kl
from distill.students.anchored.layers import Standardiser, as_layers, first_matrices
from distill.students.course import Course
from distill.students.descent import Budget, Watch, descend
from distill.students.targets import Targets, aim
from distill.students.worst import worst_points

_BATCH = 512  # Its products then take about as long as the optimiser's own step.
_HARD_IN_A_BATCH = 32  # From the searches: enough to mend the worst, too few to bend the average.
_HARD_POINTS = 256  # Kept from each search.
_FIRST_SEARCH = 200  # Steps; before it, errors are everywhere. There is one at each doubling.
# A step is cheap, and real rows are harder than sampled points. So once the aim is met, training
# from scratch goes on to this share of it, for at most as many steps again and these more.
_WELL_MET, _MORE_STEPS = 1 / 8, 300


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
        network: AnchoredNetwork,
        mean: MeanUnits,
        warm: bool,
        course: Course,
        run: Run,
    ) -> None:
        self._course, self._run, self._xp = course, run, TorchOps(run.device, torch.float32)
        d = len(course.scorer.sampler.spread)
        self._inputs = evaluator(network.inputs, d)
        self._carried = evaluator(mean, d)
        self._warm = warm
        self._hard: _Examples | None = None
        x = course.validation.points.x
        inputs = self._inputs(x)
        self._standardised = Standardiser(inputs, network.embedding.width)
        self._validation = self._xp.constant(self._standardised(inputs)), self._carried(x)[:, 0]
        self._network = network if warm else self._scaled(network)

    def train(self, budget: Budget, *, last_hope: bool) -> tuple[AnchoredNetwork, Watch]:
        """The best network seen. Unless it is the `last_hope`, a hopeless one is given up."""
        run, xp, rng = self._run, self._xp, self._run.rng("batches")
        watch, next_search = Watch(budget, xp, run), _FIRST_SEARCH
        for step, weights in descend(self._start(), partial(self._loss, rng), budget, xp, run):
            answers = self._answers(weights, *self._validation)
            standing = self._course.validation.standing(*answers, run.options)
            watch.note(step, weights, standing)
            if standing.met and standing.kl <= _WELL_MET * aim(run.options):
                break
            if step >= 2 * watch.first_met + _MORE_STEPS * (not self._warm):
                break
            if not last_hope and watch.hopeless(step):
                break
            if step == next_search:
                self._search(weights, rng)
                next_search *= 2
        return replace(self._network, layers=self._standardised.layers(watch.weights)), watch

    def _scaled(self, network: AnchoredNetwork) -> AnchoredNetwork:
        """With outputs of 0 as the teacher's usual answer, and 1 as a usual departure from it."""
        points = self._course.validation.points
        rest = points.mean - self._validation[1]
        usual = math.exp(np.log(points.variance).mean() / 2)
        output = OutputScaling(shift=rest.mean(), scale=math.hypot(rest.std(), usual / 10))
        return replace(network, output=network.output and output, usual_std=usual)

    def _start(self) -> list[Floats]:
        layers = self._network.layers
        if self._warm:
            return self._standardised.matrices(layers)
        widths = [len(layer.weight) for layer in layers]
        matrices = first_matrices(widths, self._run.rng("weights"))
        return [*matrices, np.zeros((widths[-1] + 1, 2))]

    @cached_property
    def _examples(self) -> _Examples:
        return self._examples_at(self._course.lessons(warm=self._warm).targets)

    def _examples_at(self, targets: Targets) -> _Examples:
        output, usual = self._network.output, self._network.usual_std
        floor = self._course.first.trainable_floor
        rest = np.zeros(len(targets))
        if output:
            rest = targets.mean - self._carried(targets.x)[:, 0] - output.shift
        columns = (
            self._standardised(self._inputs(targets.x)),
            rest / usual,
            np.log((targets.variance + floor) / usual**2),
        )
        return _Examples(*map(self._xp.constant, columns))

    def _loss(self, rng: np.random.Generator, weights: list[Tensor]) -> Tensor:
        batch = _Examples(*self._examples.drawn(_BATCH, rng))
        if self._hard:
            batch = batch.join(self._hard.drawn(_HARD_IN_A_BATCH, rng))
        mean, log_std = self._head(weights, batch.inputs).T
        output, usual = self._network.output, self._network.usual_std
        error = mean * (output.scale / usual if output else 0.0) - batch.mean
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
        found = worst_points(answers, course.scorer, known, rng, self._run, training=True)[0]
        hard = self._examples_at(found[:_HARD_POINTS])
        self._hard = self._hard.join(hard) if self._hard else hard
