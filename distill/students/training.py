"""Trains the networks of a corrected sparse GP: the variance's, and then the correlations'.

What the networks read is never trained, so it is computed once for each point.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch

from distill.backends.derivatives import derivative_along
from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.backends.torch_ops import TorchOps
from distill.nn.layers import Layer, network
from distill.posterior.corrected import CorrectedPosterior
from distill.run import Run
from distill.runtime.runner import evaluator
from distill.students import fkl, worst_case
from distill.students.caution import made_cautious
from distill.students.criteria import SETTLED_RATIO, Errors
from distill.students.descent import Descent, Schedule, batch_of, descend
from distill.students.distillation_data import DistillationData
from distill.students.slopes import Answers, answers_of
from distill.students.targets import Targets
from distill.students.weights import Standardiser, as_layers, initial_matrices

_SAMPLE = 512  # This many points settle the usual values of a network's inputs and output.
# A batch has this many points of the training set, this many hard points, and this many slopes.
_USUAL, _HARD, _SLOPES = 384, 64, 96
_MINED_EVERY = 100  # Hard points are drawn anew after this many steps.
_MOST_RAISES = 3  # After this many further raises of the std, the gate decides.
_CORRELATION_WIDTHS = (48, 48)
_GROUPS_IN_A_BATCH = 48  # A batch of this size takes about as long as the optimiser's own step.
_CORRELATION_STEPS = 1 / 6  # The correlations need only this share of the variance's steps.
_HEAD_SCALE = 0.05  # Their head starts this small, so they start as the sparse GP's own.


class Trainer:
    """Trains the layers of `student`, from its present ones if it has any."""

    _answers: Answers
    _checked: CorrectedPosterior
    _cautious: CorrectedPosterior  # This is the student above, after the latest search.

    def __init__(self, student: CorrectedPosterior, data: DistillationData) -> None:
        def formula(xp: Ops, x: Tensor) -> Tensor:
            at, inputs = student.inputs(xp, x)
            return xp.concat([at.mean, xp.from_network(inputs)])

        self._student, self._data, self.is_warm = student, data, bool(student.layers)
        self._xp, self._rng = TorchOps(data.run.device, torch.float32), data.run.rng("batches")
        self._read = evaluator(formula, len(student.domain.inputs))
        self._sample = self._read(data.first_targets.x[:_SAMPLE])[:, 1:]
        self._standardised = Standardiser(self._sample, student.sparse.embedding.width)
        self._is_audited = False
        self._worst = data.first_targets.x[:0]  # Each search starts from the last one's worst too.
        self._visited: list[list[Tensor]] = []  # These are the examples on each search's paths.
        self._hard: list[list[Tensor]] = []  # These are the hard examples for the coming steps.

    def start(self, widths: Sequence[int]) -> list[Floats]:
        """Return the present weights, or new ones with which the student is its sparse GP."""
        if self.is_warm:
            return self._standardised.matrices(self._student.layers)
        hidden = initial_matrices([self._standardised.width, *widths], self._data.run.rng("layers"))
        return [*hidden, np.zeros((widths[-1] + 1, 2 if self._student.mean_scale else 1))]

    def posterior(self, weights: list[Floats]) -> CorrectedPosterior:
        return replace(self._student, layers=self._standardised.layers(weights))

    def train(self, widths: Sequence[int], schedule: Schedule, run: Run) -> Descent:
        start = self.start(widths)
        return descend(start, self._loss, self._check, self._search, schedule, self._xp, run)

    def finish(self, run: Run) -> tuple[CorrectedPosterior, Floats | None]:
        """Return the trained student with its correlations, and the worst points found for it.

        Points at which the std was raised say nothing of the others. So those returned are from a
        search after which the student did not change, and are None if there was no such search.
        """
        if not self._is_audited:
            self._search(thorough=True)
        worst = self._worst if self._cautious is self._checked else self._search_until_settled()
        correlations = replace(self._student.correlations, layers=self._correlation_layers(run))
        return replace(self._cautious, correlations=correlations), worst

    def _search_until_settled(self) -> Floats | None:
        """Search the cautious student afresh, and raise its std while that finds it too low."""
        for _ in range(_MOST_RAISES):
            answers = answers_of(self._cautious, self._student.domain)
            ends, visited = self._climb(answers, worst_case.THOROUGH)
            ratios = visited.std_ratio(answers(visited.x)[:, 1, 0])
            self._worst = np.vstack([ends, visited.x[ratios.argmin()]])
            if ratios.min() >= SETTLED_RATIO:
                return self._worst
            inputs = self._read(visited.x)[:, 1:]
            self._cautious = made_cautious(self._cautious, inputs, visited, self._sample)[0]
        return None

    def _climb(self, answers: Answers, budget: worst_case.Budget) -> tuple[Floats, Targets]:
        data, floor = self._data, self._data.first_targets.trainable_floor
        return worst_case.search(
            answers, data.oracle, self._worst, budget, self._rng, data.run, floor
        )

    def _check(self, weights: list[Floats]) -> Errors:
        self._checked, self._is_audited = self.posterior(weights), False
        self._answers = answers_of(self._checked, self._data.oracle.sampler.domain)
        return self._data.errors_of(self._answers)

    def _search(self, thorough: bool) -> Errors:
        """Search the student that was checked last, and measure it once it is made cautious."""
        budget = worst_case.THOROUGH if thorough else worst_case.QUICK
        ends, visited = self._climb(self._answers, budget)
        values = self._read(visited.x)
        self._visited.append(self._examples(visited, values))
        self._cautious, ratios = made_cautious(self._checked, values[:, 1:], visited, self._sample)
        self._worst, self._is_audited = np.vstack([ends, visited.x[ratios.argmin()]]), thorough
        errors = self._data.errors_of(answers_of(self._cautious, self._student.domain))
        return errors._replace(least_ratio=float(ratios.min()))

    def _loss(self, weights: list[Tensor]) -> Tensor:
        layers, rng = as_layers(weights), self._rng
        self._hard = self._hard or self._mine(layers)
        batch = _joined(batch_of(self._training_set, _USUAL, rng), self._hard.pop())
        inputs, tangents, slopes, scales = batch_of(self._slopes, _SLOPES, rng)
        head = network(self._xp, inputs.requires_grad_(), layers, self._student.activation)
        (gradient,) = torch.autograd.grad(head[:, 0].sum(), inputs, create_graph=True)
        errors = (tangents * gradient[:, None]).sum(2) - slopes
        return self._kls(layers, batch).mean() + fkl.slope_kl(errors, scales)

    def _kls(self, layers: Sequence[Layer], examples: list[Tensor]) -> Tensor:
        inputs, correction, mean, mean_scale = examples
        head = network(self._xp, inputs, layers, self._student.activation)
        error = head[:, 1] * mean_scale - mean if self._student.mean_scale else 0.0
        return fkl.marginal_kl(error, head[:, 0] - correction)

    def _mine(self, layers: Sequence[Layer]) -> list[list[Tensor]]:
        """Draw batches among all points seen so far, each point in proportion to its loss."""
        pool = _joined(self._training_set, *self._visited)
        with torch.no_grad():
            odds = np.nan_to_num(self._xp.numpy(self._kls(layers, pool))).clip(1e-12, 1.0)
        drawn = batch_of(pool, _MINED_EVERY * _HARD, self._rng, odds / odds.sum())
        return [list(batch) for batch in zip(*(one.split(_HARD) for one in drawn), strict=True)]

    def _examples(self, targets: Targets, values: Floats) -> list[Tensor]:
        """Return what `_kls` needs. The first input is the log variance that is corrected."""
        student = self._student
        variance = targets.variance + self._data.first_targets.trainable_floor
        columns = (
            self._standardised(values[:, 1:]),
            np.log(variance / student.sparse.std**2) - values[:, 1],
            (targets.mean - values[:, 0]) / np.sqrt(variance),
            student.mean_scale / np.sqrt(variance),
        )
        return [self._xp.constant(column) for column in columns]

    @cached_property
    def _training_set(self) -> list[Tensor]:
        targets = self._data.training_set(warm=self.is_warm)
        return self._examples(targets, self._read(targets.x))

    @cached_property
    def _slopes(self) -> list[Tensor]:
        """The network's inputs, their slopes, the slopes that it should have, and their scales."""
        targets = self._data.training_slopes(warm=self.is_warm)
        n, count, d = targets.directions.shape

        def formula(xp: Any, given: Tensor) -> Tensor:
            x, *directions = (xp.columns(given, range(i * d, i * d + d)) for i in range(1 + count))
            inputs = xp.from_network(self._student.inputs(xp, x)[1])
            return xp.concat([inputs, *(derivative_along(xp, inputs, x, v) for v in directions)])

        given = np.hstack([targets.x, targets.directions.reshape(n, -1)])
        values = evaluator(formula, given.shape[1])(given).reshape(n, 1 + count, -1)
        damping = 1 + self._data.first_targets.trainable_floor / targets.variance
        slopes = targets.slopes / damping[:, None]
        columns = (
            self._standardised(values[:, 0]),
            values[:, 1:] / self._standardised.scale,
            slopes - values[:, 1:, 0],
            fkl.slope_scales(slopes),
        )
        return [self._xp.constant(column) for column in columns]

    def _correlation_layers(self, run: Run) -> tuple[Layer, ...]:
        """Train the correlations, on the joint KL within groups of nearby points."""
        data, xp, own, rng = self._data, self._xp, self._student.correlations, self._rng

        def examples(x: Floats) -> list[Tensor]:
            inputs = self._read(x.reshape(-1, x.shape[-1]))[:, 1:].reshape(*x.shape[:2], -1)
            parts = own.parts_at(NUMPY, own.sparse.coordinates(NUMPY, x))
            columns = self._standardised(inputs), parts.defaults, parts.diagonals
            return [xp.constant(one) for one in (*columns, *own.between(NUMPY, parts, parts))]

        def correlation(weights: list[Tensor], batch: list[Tensor]) -> Tensor:
            mixing = replace(own, layers=as_layers(weights)).weights(xp, *batch[:3])
            return own.mixture(xp, mixing, mixing, batch[3:])

        @cache
        def training_set() -> list[Tensor]:
            groups = data.groups(warm=self.is_warm)
            return [*examples(groups.x), xp.constant(fkl.whiteners(groups.correlation))]

        def loss(weights: list[Tensor]) -> Tensor:
            *batch, whitener = batch_of(training_set(), _GROUPS_IN_A_BATCH, rng)
            return fkl.joint_kl(correlation(weights, batch), whitener)

        def check(weights: list[Floats]) -> Errors:
            ours = correlation([xp.constant(weight) for weight in weights], held_out)
            return Errors(correlation=data.validation.groups.error_of(xp.numpy(ours)))

        held_out = examples(data.validation.groups.x)
        if self.is_warm:
            start = self._standardised.matrices(own.layers)
        else:
            widths = [self._standardised.width, *_CORRELATION_WIDTHS, len(own.part_of_weight)]
            start = initial_matrices(widths, rng)
            start[-1] *= _HEAD_SCALE
        schedule = Schedule.of(run.options.effort, share=_CORRELATION_STEPS, warm=self.is_warm)
        weights = descend(start, loss, check, None, schedule, xp, run).weights
        return self._standardised.layers(weights)


def _joined(*examples: list[Tensor]) -> list[Tensor]:
    return [torch.cat(column) for column in zip(*examples, strict=True)]
