"""Trains a student's mean and variance, on measurement points and on the worst that it finds."""

import math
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

# A batch has this many points, of which the second number come from the latest search, and as many
# from all searches. That is enough to mend the worst, and too few to bend the average.
_BATCH, _HARD_IN_A_BATCH = 256, 32
# This share of a search's points is trained on, each with this many points beside it, so that the
# network mends more than the very points.
_SHARE_KEPT, _BESIDE = 1 / 3, 4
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
        self._hard_examples: tuple[list[Tensor], ...] = ()  # The latest search's, and all of them.
        self._unlearned: worst_case.Found | None = None
        self._audited: worst_case.Found | None = None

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
        def check(weights: list[Floats]) -> Errors:
            self._audited = None
            return self.data.errors_of(self.posterior(weights), correlations=self.sets_correlations)

        def search(weights: list[Floats], thorough: bool) -> float:
            student = self.posterior(weights)
            if thorough:
                return self.audit(student, run).least_ratio
            known = self.data.first_targets
            known = known[self._rng.integers(len(known), size=_KNOWN_POINTS)]
            return self._search(student, known, worst_case.QUICK, run).least_ratio

        return descend(start, self._loss, check, search, schedule, self.xp, run)

    def audit(self, student: Posterior[Any], run: Run) -> worst_case.Found:
        """Return a thorough search of `student`, which must have the weights that were checked last."""
        known = self.data.first_targets
        self._audited = self._audited or self._search(student, known, worst_case.THOROUGH, run)
        return self._audited

    def _search(
        self, student: Posterior[Any], known: Targets, budget: worst_case.Budget, run: Run
    ) -> worst_case.Found:
        oracle, floor = self.data.oracle, self.data.first_targets.trainable_floor
        known = known.join(self._hard) if self._hard else known
        self._unlearned = worst_case.search(student, oracle, known, budget, self._rng, run, floor)
        return self._unlearned

    def _learn_from(self, found: worst_case.Found) -> None:
        oracle, x = self.data.oracle, found.x[: math.ceil(_SHARE_KEPT * len(found.x))]
        beside = np.repeat(x, _BESIDE, axis=0)
        moves = oracle.sampler.near_for_one_term(beside, self._rng) - beside
        beside = oracle.sampler.domain.project(beside + self._rng.random((len(beside), 1)) * moves)
        hard = Sloped.at(np.concatenate([x, beside]), oracle, self.data.run, training=True)
        latest = [self.xp.constant(column) for column in self.examples(hard)]
        self._hard = self._hard.join(hard) if self._hard else hard
        self._hard_examples = latest, _joined(latest, *self._hard_examples[1:])

    @cached_property
    def _examples(self) -> list[Tensor]:
        return [self.xp.constant(column) for column in self.examples(self.training_set())]

    def _loss(self, weights: list[Tensor]) -> Tensor:
        if self._unlearned:
            self._learn_from(self._unlearned)
            self._unlearned = None
        hard = [batch_of(one, _HARD_IN_A_BATCH, self._rng) for one in self._hard_examples]
        usual = batch_of(self._examples, _BATCH - _HARD_IN_A_BATCH * len(hard), self._rng)
        return self.loss(weights, _joined(usual, *hard), self._rng)


def _joined(*examples: list[Tensor]) -> list[Tensor]:
    return [torch.cat(column) for column in zip(*examples, strict=True)]
