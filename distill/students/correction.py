"""Trains the two networks of a corrected sparse GP: the variance's, and then the correlations'."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch

from distill.backends.derivatives import derivative_along
from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.backends.torch_ops import TorchOps
from distill.nn.layers import network
from distill.posterior.corrected import CorrectedPosterior
from distill.run import Run
from distill.runtime.runner import evaluator
from distill.students import fkl
from distill.students.criteria import Errors
from distill.students.descent import Schedule, batch_of, descend
from distill.students.distillation_data import DistillationData
from distill.students.slopes import Sloped
from distill.students.training import Trainer
from distill.students.weights import Standardiser, as_layers, initial_matrices

_SAMPLE = 512  # This many points settle the mean and the spread of each of a network's inputs.
_CORRELATION_WIDTHS = (48, 48)
_GROUPS_IN_A_BATCH = 48  # A batch of this size takes about as long as the optimiser's own step.
_CORRELATION_STEPS = 1 / 6  # The correlations need only this share of the variance's steps.
_HEAD_SCALE = 0.05  # Their head starts this small, so they start as the sparse GP's own.


class CorrectionTrainer(Trainer):
    """Trains the layers of `student`. What they read is computed once, with its slopes."""

    def __init__(self, student: CorrectedPosterior, data: DistillationData, *, warm: bool) -> None:
        super().__init__(data, TorchOps(data.run.device, torch.float32))
        self._student, self._warm = student, warm
        x, shape = data.first_targets.x[:_SAMPLE], data.validation_slopes.directions.shape[1:]
        sample = self._read(x, np.zeros((len(x), *shape)))[:, 0, 1:]
        self._standardised = Standardiser(sample, student.sparse.embedding.width)

    def start(self, widths: Sequence[int]) -> list[Floats]:
        """Return the present weights, or new ones with which the student is its sparse GP."""
        if self._warm:
            return self._standardised.matrices(self._student.layers)
        matrices = initial_matrices(
            [self._standardised.width, *widths], self.data.run.rng("weights")
        )
        return [*matrices, np.zeros((widths[-1] + 1, 2 if self._student.mean_scale else 1))]

    def posterior(self, weights: list[Floats]) -> CorrectedPosterior:
        return replace(self._student, layers=self._standardised.layers(weights))

    def training_set(self) -> Sloped:
        return self.data.training_set(warm=self._warm)

    def examples(self, targets: Sloped) -> list[Floats]:
        values = self._read(targets.x, targets.directions)
        mean, inputs, tangents = values[:, 0, 0], values[:, 0, 1:], values[:, 1:, 1:]
        variance = targets.variance + self.data.first_targets.trainable_floor
        slopes = targets.slopes * (targets.variance / variance)[:, None]
        # The first input is the logarithm of the sparse GP's variance, which is to be corrected.
        return [
            self._standardised(inputs),
            tangents / self._standardised.scale,
            np.log(variance / self._student.sparse.std**2) - inputs[:, 0],
            slopes - tangents[..., 0],
            fkl.slope_scales(slopes, self.data.validation_slopes.slopes),
            (targets.mean - mean) / np.sqrt(variance),
            self._student.mean_scale / np.sqrt(variance),
        ]

    def loss(self, weights: list[Tensor], batch: list[Tensor], rng: np.random.Generator) -> Tensor:
        inputs, tangents, correction, slopes, scales, mean, mean_scale = batch
        inputs.requires_grad_()
        head = network(self.xp, inputs, as_layers(weights), self._student.activation)
        (gradient,) = torch.autograd.grad(head[:, 0].sum(), inputs, create_graph=True)
        error = head[:, 1] * mean_scale - mean if self._student.mean_scale else 0.0
        errors = (tangents * gradient[:, None]).sum(2) - slopes
        return fkl.marginal_kl(error, head[:, 0] - correction) + fkl.slope_kl(errors, scales)

    def with_correlations(self, student: CorrectedPosterior, run: Run) -> CorrectedPosterior:
        """Train the correlations, on the joint KL within groups of nearby points."""
        data, xp, own, rng = self.data, self.xp, student.correlations, run.rng("correlations")

        def formula(xp: Ops, x: Tensor) -> Tensor:
            return student.inputs(xp, x)[1]

        def examples(x: Floats) -> list[Tensor]:
            inputs = read(np.vstack(x)).reshape(*x.shape[:2], -1)
            parts = own.parts_at(NUMPY, student.sparse.coordinates(NUMPY, x))
            columns = self._standardised(inputs), parts.defaults, parts.diagonals
            return [xp.constant(one) for one in (*columns, *own.between(NUMPY, parts, parts))]

        def correlation(weights: list[Tensor], batch: list[Tensor]) -> Tensor:
            mixing = replace(own, layers=as_layers(weights)).weights(xp, *batch[:3])
            return own.mixture(xp, mixing, mixing, batch[3:])

        @cache
        def training_set() -> list[Tensor]:
            groups = data.groups(warm=self._warm)
            return [*examples(groups.x), xp.constant(fkl.whiteners(groups.correlation))]

        def loss(weights: list[Tensor]) -> Tensor:
            *batch, whitener = batch_of(training_set(), _GROUPS_IN_A_BATCH, rng)
            return fkl.joint_kl(correlation(weights, batch), whitener)

        def check(weights: list[Floats]) -> Errors:
            ours = correlation([xp.constant(weight) for weight in weights], held_out)
            return Errors(correlation=data.validation.groups.error_of(xp.numpy(ours)))

        read = evaluator(formula, len(student.domain.inputs))
        held_out = examples(data.validation.groups.x)
        if self._warm:
            start = self._standardised.matrices(own.layers)
        else:
            widths = [self._standardised.width, *_CORRELATION_WIDTHS, len(own.part_of_weight)]
            start = initial_matrices(widths, rng)
            start[-1] *= _HEAD_SCALE
        schedule = Schedule.of(run.options.effort, share=_CORRELATION_STEPS, warm=self._warm)
        layers = self._standardised.layers(
            descend(start, loss, check, None, schedule, xp, run).weights
        )
        return replace(student, correlations=replace(own, layers=layers))

    def _read(self, x: Floats, directions: Floats) -> Floats:
        """Return the sparse GP's mean and what the layers read, then their slopes along each direction."""
        values = self._reader(np.hstack([x, directions.reshape(len(x), -1)]))
        return np.asarray(values.reshape(len(x), 1 + directions.shape[1], -1))

    @cached_property
    def _reader(self) -> Callable[[Floats], Floats]:
        count, d = self.data.validation_slopes.directions.shape[1:]

        def formula(xp: Any, given: Tensor) -> Tensor:
            x, *directions = (xp.columns(given, range(i * d, i * d + d)) for i in range(1 + count))
            at, inputs = self._student.inputs(xp, x)
            inputs = xp.from_network(inputs)
            slopes = (derivative_along(xp, inputs, x, one) for one in directions)
            return xp.concat([part for one in (inputs, *slopes) for part in (at.mean, one)])

        return evaluator(formula, d * (1 + count))
