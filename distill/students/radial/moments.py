"""Trains a radial network's mean and variance."""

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
from distill.nn.layers import forward
from distill.posterior.radial_network import RadialNetwork
from distill.posterior.with_mean import KernelMean
from distill.run import Run
from distill.runtime.runner import evaluator
from distill.students.descent import EarlyStopping, Schedule, descend
from distill.students.distillation_data import DistillationData
from distill.students.radial.fkl import marginal_kl
from distill.students.radial.layers import Standardiser, as_layers, initial_matrices
from distill.students.targets import Targets, stopping_kl
from distill.students.worst_case import worst_points

_BATCH = 512  # A batch of this size takes about as long as the optimiser's own step.
# Each batch has this many points from the searches for large errors. That is enough to mend the
# worst, and too few to bend the average.
_HARD_IN_A_BATCH = 32
_HARD_POINTS = 256  # This many points are kept from each search.
# Before this step, errors are everywhere. From it on, there is a search at each doubling.
_FIRST_SEARCH = 200
# Steps are cheap, and real rows are harder than sampled points. So once the stopping KL is met,
# training goes on to this share of it, for at most as many steps again and this many more.
_FINAL_SHARE, _MORE_STEPS = 1 / 8, 300


class _Examples(NamedTuple):
    """Training examples, standardised as the network's outputs are."""

    inputs: Tensor
    mean: Tensor
    log_variance: Tensor

    def drawn(self, count: int, rng: np.random.Generator) -> list[Tensor]:
        rows = torch.from_numpy(rng.integers(len(self.mean), size=count)).to(self.mean.device)
        return [column[rows] for column in self]

    def join(self, other: Sequence[Tensor]) -> Self:
        return type(self)(*(torch.cat(pair) for pair in zip(self, other, strict=True)))


class MomentsTrainer:
    """Trains `network` beside the kernel `mean`. Unless `warm`, its weights are drawn anew."""

    def __init__(
        self,
        network: RadialNetwork,
        mean: KernelMean,
        warm: bool,
        data: DistillationData,
        run: Run,
    ) -> None:
        self._data, self._run, self._xp = data, run, TorchOps(run.device, torch.float32)
        d = len(data.oracle.sampler.spread)
        self._inputs = evaluator(network.inputs, d)
        self._kernel_mean = evaluator(mean, d)
        self._warm = warm
        self._hard: _Examples | None = None
        x = data.validation.points.x
        inputs = self._inputs(x)
        self._standardised = Standardiser(inputs, network.embedding.width)
        self._validation = self._xp.constant(self._standardised(inputs)), self._kernel_mean(x)[:, 0]
        self._network = network if warm else self._scaled(network)

    def train(self, schedule: Schedule, *, is_last: bool) -> tuple[RadialNetwork, EarlyStopping]:
        """Return the best network seen.

        Unless `is_last`, one that will miss the target is pruned.
        """
        run, xp, rng = self._run, self._xp, self._run.rng("batches")
        stopping, next_search = EarlyStopping(schedule, xp, run), _FIRST_SEARCH
        for step, weights in descend(self._start(), partial(self._loss, rng), schedule, xp, run):
            answers = self._answers(weights, *self._validation)
            result = self._data.validation.evaluate(*answers, run.options)
            stopping.record(step, weights, result)
            if result.met and result.kl <= _FINAL_SHARE * stopping_kl(run.options):
                break
            if step >= 2 * stopping.first_met + (0 if self._warm else _MORE_STEPS):
                break
            if not is_last and stopping.should_prune(step):
                break
            if step == next_search:
                self._search(weights, rng)
                next_search *= 2
        return replace(self._network, layers=self._standardised.layers(stopping.weights)), stopping

    def _scaled(self, network: RadialNetwork) -> RadialNetwork:
        """Scale the outputs so that 0 is a typical answer, and 1 a typical departure from it."""
        points = self._data.validation.points
        rest = points.mean - self._validation[1]
        usual = math.exp(np.log(points.variance).mean() / 2)
        output = OutputScaling(shift=rest.mean(), scale=math.hypot(rest.std(), usual / 10))
        return replace(network, output=network.output and output, std_scale=usual)

    def _start(self) -> list[Floats]:
        layers = self._network.layers
        if self._warm:
            return self._standardised.matrices(layers)
        widths = [len(layer.weight) for layer in layers]
        matrices = initial_matrices(widths, self._run.rng("weights"))
        return [*matrices, np.zeros((widths[-1] + 1, 2))]

    @cached_property
    def _examples(self) -> _Examples:
        return self._examples_at(self._data.training_set(warm=self._warm).targets)

    def _examples_at(self, targets: Targets) -> _Examples:
        output, usual = self._network.output, self._network.std_scale
        floor = self._data.first_targets.trainable_floor
        rest = np.zeros(len(targets))
        if output:
            rest = targets.mean - self._kernel_mean(targets.x)[:, 0] - output.shift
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
        output, usual = self._network.output, self._network.std_scale
        error = mean * (output.scale / usual if output else 0.0) - batch.mean
        return marginal_kl(error, 2 * log_std, batch.log_variance)

    def _head(self, weights: list[Tensor], inputs: Tensor) -> Tensor:
        *hidden, head = as_layers(weights)
        return self._xp.affine(forward(self._xp, inputs, hidden, self._network.activation), *head)

    def _answers(
        self, weights: list[Tensor], inputs: Tensor, kernel_mean: Floats
    ) -> tuple[Floats, Floats]:
        mean, std = self._network.decode(NUMPY, self._xp.numpy(self._head(weights, inputs)))
        return kernel_mean + mean[:, 0], std[:, 0] ** 2

    def _search(self, weights: list[Tensor], rng: np.random.Generator) -> None:
        def answers(x: Floats) -> tuple[Floats, Floats]:
            inputs = self._xp.constant(self._standardised(self._inputs(x)))
            return self._answers(weights, inputs, self._kernel_mean(x)[:, 0])

        data = self._data
        known = data.first_targets[rng.integers(len(data.first_targets), size=_BATCH)]
        found = worst_points(answers, data.oracle, known, rng, self._run, training=True)[0]
        hard = self._examples_at(found[:_HARD_POINTS])
        self._hard = self._hard.join(hard) if self._hard else hard
