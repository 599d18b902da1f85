"""Trains a student's mean and variance, on measurement points and on the worst that it finds."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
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
from distill.students.slopes import Answers, Sloped, answers_of
from distill.students.targets import Targets

# A batch has this many points, of which the second number come from the latest search, and as many
# from all searches. That is enough to mend the worst, and too few to bend the average.
_BATCH, _HARD_IN_A_BATCH = 256, 32
# This share of a search's points is trained on, each with this many points beside it, so that the
# network mends more than the very points.
_SHARE_KEPT, _BESIDE = 1 / 2, 3
# A search picks its starts among this many known points, and a thorough one among as many new ones
# as the second number too.
_KNOWN_POINTS, _NEW_POINTS = 1_024, 3_072
# A std ratio under the second number counts as overconfident, and as no lower than the first.
_OVERCONFIDENT = (0.7, 0.8)


class Trainer(ABC):
    """Fits some weights of a student. A subclass says what the weights are.

    Attributes:
        sets_correlations: whether they decide the correlations too, which are then checked.
    """

    sets_correlations = False
    _answers: Answers  # These are of the student that was checked last.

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
        return descend(start, self._loss, self._check, self._search, schedule, self.xp, run)

    def audit(self) -> worst_case.Found:
        """Return a thorough search of the student that was checked last."""
        if self._audited is None:
            self._search(thorough=True)
        assert self._audited
        return self._audited

    def _check(self, weights: list[Floats]) -> Errors:
        student, d = self.posterior(weights), len(self.data.oracle.sampler.spread)
        self._answers, self._audited = answers_of(student, d), None
        return self.data.errors_of(
            student, correlations=self.sets_correlations, answers=self._answers
        )

    def _search(self, thorough: bool) -> float:
        data, rng, first = self.data, self._rng, self.data.first_targets
        known = first[rng.integers(len(first), size=_KNOWN_POINTS)]
        if thorough:  # The worst of the first points have been mended, so new ones are needed.
            x = data.oracle.sampler.for_training(data.oracle.affordable(_NEW_POINTS), rng)
            known = known.join(data.oracle.targets(x, data.run, training=True))
        known = known.join(self._hard) if self._hard else known
        budget = worst_case.THOROUGH if thorough else worst_case.QUICK
        self._unlearned = worst_case.search(
            self._answers, data.oracle, known, budget, rng, data.run, first.trainable_floor
        )
        self._audited = self._unlearned if thorough else None
        return self._unlearned.least_ratio

    def _learn_from(self, found: worst_case.Found) -> None:
        """Add a search's worst points to the examples, and make the student cautious at them.

        Where it was overconfident, it is taught a std that is too high by as much. Places that its
        inputs cannot tell apart then get the variance of the least certain among them.
        """
        oracle, x = self.data.oracle, found.x[: math.ceil(_SHARE_KEPT * len(found.x))]
        beside = np.repeat(x, _BESIDE, axis=0)
        moves = oracle.sampler.near_for_one_term(beside, self._rng) - beside
        beside = oracle.sampler.domain.project(
            beside + self._rng.random((len(beside), 1)) ** 2 * moves
        )
        hard = Sloped.at(np.concatenate([x, beside]), oracle, self.data.run, training=True)
        self._hard = self._hard.join(hard) if self._hard else hard
        ratio = hard.std_ratio(self._answers(hard.x)[:, 1, 0]).clip(*_OVERCONFIDENT)
        cautious = replace(hard, variance=hard.variance * (_OVERCONFIDENT[1] / ratio) ** 2)
        latest = [self.xp.constant(column) for column in self.examples(cautious)]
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
