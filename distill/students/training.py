"""Trains a student's mean and variance, on measurement points and on the worst that it finds."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from distill.backends.ops import Floats, Tensor
from distill.backends.torch_ops import TorchOps
from distill.posterior.base import Posterior
from distill.run import Run
from distill.students import worst_case
from distill.students.criteria import Errors
from distill.students.descent import Descent, Schedule, batch_of, descend
from distill.students.distillation_data import DistillationData
from distill.students.slopes import Sloped
from distill.students.targets import Targets

# A batch has this many points, of which the second number come from searches. That is enough to
# mend the worst, and too few to bend the average.
_BATCH, _HARD_IN_A_BATCH = 256, 48
# With a larger shortfall than this, errors are everywhere, and a search would be wasted.
_WORTH_A_SEARCH = 2.0
_KNOWN_POINTS = 1_024  # A search during training picks its starts among this many points.


class Trainer(ABC):
    """Fits some weights of a student. A subclass says what the weights are.

    Attributes:
        sets_correlations: whether they decide the correlations too, which are then checked.
    """

    sets_correlations = False

    def __init__(self, data: DistillationData, xp: TorchOps) -> None:
        self.data, self.xp = data, xp
        self._rng = data.run.rng("batches")
        self._hard: Sloped | None = None
        self._hard_examples: list[Tensor] = []

    @abstractmethod
    def posterior(self, weights: list[Floats]) -> Posterior[Any]:
        """Return the student with these weights, rounded as they will be stored."""

    @abstractmethod
    def training_set(self) -> Targets: ...

    @abstractmethod
    def examples(self, targets: Any) -> Sequence[Floats]:
        """Return what `loss` needs of each point of `training_set`, or of some `Sloped` points."""

    @abstractmethod
    def loss(self, weights: list[Tensor], batch: list[Tensor], rng: np.random.Generator) -> Tensor:
        """Return the fKL on a batch of `examples`."""

    def train(self, start: Sequence[Floats], schedule: Schedule, run: Run) -> Descent:
        return descend(start, self._loss, lambda now: self._check(now, run), schedule, self.xp, run)

    def audit(self, student: Posterior[Any], run: Run) -> worst_case.Found:
        """Search as thoroughly as the report does. Later training learns from what is found."""
        return self._search(student, self.data.first_targets, worst_case.THOROUGH, run)

    def _check(self, weights: list[Floats], run: Run) -> Errors:
        student, known = self.posterior(weights), self.data.first_targets
        errors = self.data.errors_of(student, correlations=self.sets_correlations)
        if errors.shortfall(run.options) > _WORTH_A_SEARCH or run.out_of_time:
            return errors
        known = known[self._rng.integers(len(known), size=_KNOWN_POINTS)]
        found = self._search(student, known, worst_case.QUICK, run)
        return errors._replace(least_ratio=min(errors.least_ratio, found.least_ratio))

    def _search(
        self, student: Posterior[Any], known: Targets, budget: worst_case.Budget, run: Run
    ) -> worst_case.Found:
        oracle, floor = self.data.oracle, self.data.first_targets.trainable_floor
        known = known.join(self._hard) if self._hard else known
        found = worst_case.search(student, oracle, known, budget, self._rng, run, floor)
        # A point beside each keeps the network from mending the very points alone.
        x = np.concatenate([found.x, oracle.sampler.near(found.x, self._rng)])
        hard = Sloped.at(x, oracle, run, training=True)
        self._hard = self._hard.join(hard) if self._hard else hard
        return found

    @cached_property
    def _examples(self) -> list[Tensor]:
        return [self.xp.constant(column) for column in self.examples(self.training_set())]

    def _loss(self, weights: list[Tensor]) -> Tensor:
        if self._hard is None:
            return self.loss(weights, batch_of(self._examples, _BATCH, self._rng), self._rng)
        converted = self._hard_examples or [column[:0] for column in self._examples]
        if len(converted[0]) < len(self._hard):
            new = map(self.xp.constant, self.examples(self._hard[len(converted[0]) :]))
            self._hard_examples = _joined(converted, list(new))
        usual = batch_of(self._examples, _BATCH - _HARD_IN_A_BATCH, self._rng)
        hard = batch_of(self._hard_examples, _HARD_IN_A_BATCH, self._rng)
        return self.loss(weights, _joined(usual, hard), self._rng)


def _joined(first: list[Tensor], second: list[Tensor]) -> list[Tensor]:
    return [torch.cat(pair) for pair in zip(first, second, strict=True)]
