"""What a model predicts of the outputs that a goal concerns, in the GP's units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from distill.backends.numpy_ops import blocks
from distill.backends.ops import Floats
from distill.optimize.goal import Goal
from distill.optimize.scores import Aims, Score
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.runtime.runner import Runtime
from distill.runtime.templates import Templates

_LEAST_STD = 1e-12  # Of an output's scale.
_VALUES_A_POINT = 1_024  # About the most that a score takes, with its boxes.


@dataclass(frozen=True, eq=False)
class Belief:
    """`seen` are the rows that its students have not distilled in, and those that it pretends."""

    model: Distillation
    outputs: list[int]
    seen: Observations
    templates: Templates

    @classmethod
    def of(
        cls, goal: Goal, model: Distillation, observations: Observations, templates: Templates
    ) -> Self:
        concerned = (goal.signs != 0) | np.isfinite(goal.ends).any(axis=1)
        every = bool(model.shared) or not goal.signs.any()  # A shared student gives them all.
        outputs = np.flatnonzero(concerned | every).tolist()
        seen = observations[model.distilled :].seen(model.units)
        return cls(model, outputs, seen, templates.plain(tuple(outputs)))

    def aims(self, goal: Goal) -> Aims:
        teachers, own = self.model.teachers, self.outputs
        priors = [teachers[j].prior or teachers[j].stand_in for j in own]
        x = goal.space.nearest(goal.space.ends.mean(axis=0, keepdims=True))
        variances = [prior.variances(x)[0] if prior else 1.0 for prior in priors]
        scales = np.sqrt([variance or 1.0 for variance in variances])
        noise, logs = self.model.noise_variances[own], self.model.units.mask[own].astype(float)
        widening = np.array([teachers[j].widening for j in own])
        return Aims(goal.signs[own], goal.ends[own], scales, noise, logs, widening)

    def pretending(self, z: Floats) -> Self:
        """That these points were measured exactly, and were just as it expects."""
        if not len(z):
            return self
        y = np.full((len(z), len(self.model.output_names)), np.nan)
        y[:, self.outputs] = self.means(z)
        pretended = Observations.of(z, y, np.zeros(y.shape))
        return replace(self, seen=Observations.concatenate([self.seen, pretended]))

    def means(self, z: Floats) -> Floats:
        if not len(z):
            return np.empty((0, len(self.outputs)))
        return self._runtime.run(z, True, False, "float64", 1)[0]

    def worth(self, score: Score, aims: Aims, z: Floats) -> Floats:
        parts = []
        for rows in blocks(len(z), _VALUES_A_POINT):
            mean, variance, _ = self._runtime.run(z[rows], True, False, "float64", 1)
            parts.append(score(mean, _std(variance, aims))[0])
        return np.nan_to_num(np.concatenate(parts), nan=-np.inf, neginf=-np.inf)

    def sloped(self, score: Score, aims: Aims, z: Floats) -> tuple[Floats, Floats]:
        """The worth of each point, and its gradient."""
        mean, variance, _, of_mean, of_variance = self._runtime.run(z, True, True, "float64", 1)
        value, by_mean, by_std = score(mean, std := _std(variance, aims))
        gradient = by_mean[:, None] @ of_mean + (by_std / (2 * std))[:, None] @ of_variance
        return value, gradient[:, 0]

    @cached_property
    def _runtime(self) -> Runtime:
        posteriors = self.model.given(self.seen)
        own = posteriors if self.model.shared else [posteriors[j] for j in self.outputs]
        return Runtime(own, self.model.box, self.templates)


def _std(variance: Floats, aims: Aims) -> Floats:
    return np.maximum(np.sqrt(variance), _LEAST_STD * aims.scales)
