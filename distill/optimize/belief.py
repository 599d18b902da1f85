"""What a model predicts of the outputs that a goal concerns, in the GP's units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import blocks
from distill.backends.ops import Floats
from distill.optimize import fantasies
from distill.optimize.goal import Goal
from distill.optimize.scores import Aims, Score
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.posterior.base import Posterior
from distill.runtime.runner import Runtime
from distill.runtime.templates import Templates

_LEAST_STD = 1e-12  # Of an output's scale.
_ARRAYS_OF_A_SCORE = 32  # A score holds about this many N x k arrays at once.
_TINY = float(np.finfo(float).tiny)


class _Fantasy(NamedTuple):
    """Some outputs, conditioned on pending points, and which of them each other output follows."""

    runtime: Runtime
    conditioned: list[int]
    follows: NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Belief:
    """The posterior of `outputs`, given the observations `seen` that are not yet distilled in."""

    model: Distillation
    outputs: list[int]
    seen: Observations
    templates: Templates
    runtime: Runtime
    fantasy: _Fantasy | None = None

    @classmethod
    def of(
        cls,
        goal: Goal,
        model: Distillation,
        observations: Observations,
        posteriors: Sequence[Posterior[Any]],
        templates: Templates,
    ) -> Self:
        """`posteriors` are the model's own, given `observations`, so none is factorised again."""
        concerned = (goal.signs != 0) | np.isfinite(goal.ends).any(axis=1)
        every = bool(model.shared) or not goal.signs.any()  # A shared student gives them all.
        outputs = np.flatnonzero(concerned | every).tolist()
        seen = observations[model.distilled :].seen(model.units)
        templates = templates.plain(tuple(outputs))
        runtime = Runtime(_of_outputs(model, outputs, posteriors), model.box, templates)
        return cls(model, outputs, seen, templates, runtime)

    def aims(self, goal: Goal) -> Aims:
        teachers, own = self.model.teachers, self.outputs
        priors = [teachers[j].prior or teachers[j].stand_in for j in own]
        x = goal.space.nearest(goal.space.ends.mean(axis=0, keepdims=True))
        variances = [prior.variances(x)[0] if prior else 1.0 for prior in priors]
        scales = np.sqrt([variance or 1.0 for variance in variances])
        noise, logs = self.model.noise_variances[own], self.model.units.mask[own].astype(float)
        widening = np.array([teachers[j].widening for j in own])
        return Aims(goal.signs[own], goal.ends[own], scales, noise, logs, widening)

    def pretending(self, z: Floats, means: Floats) -> Self:
        """Return this belief as if the points `z` had been measured exactly, at their `means`.

        That leaves every mean as it is, and lowers the variances. If conditioning all outputs
        would cost too much, only some are conditioned: see `fantasies`.
        """
        if not len(z):
            return self
        points = np.vstack([self.seen.x, z])
        most = fantasies.most_outputs(len(points))
        if self.model.shared or len(self.outputs) <= most:
            posteriors = self._given(self.outputs, z, means)
            return replace(self, runtime=Runtime(posteriors, self.model.box, self.templates))
        students = [self.model.students[j].posterior for j in self.outputs]
        conditioned, follows = fantasies.representatives(students, points, most)
        posteriors = self._given([self.outputs[i] for i in conditioned], z, means)
        templates = self.templates.plain(tuple(conditioned))
        runtime = Runtime(posteriors, self.model.box, templates)
        return replace(self, fantasy=_Fantasy(runtime, conditioned, follows))

    def means(self, z: Floats) -> Floats:
        if not len(z):
            return np.empty((0, len(self.outputs)))
        return self.runtime.run(z, False, False, "float64", 1)[0]

    def worth(self, score: Score, aims: Aims, z: Floats) -> Floats:
        """Return the score of each point, in blocks, so that memory does not grow with `z`."""
        parts = []
        for rows in blocks(len(z), _ARRAYS_OF_A_SCORE * len(self.outputs) + z.shape[1]):
            mean, variance = self._moments(z[rows], gradient=False)
            parts.append(score(mean, _std(variance, aims))[0])
        return np.nan_to_num(np.concatenate(parts), nan=-np.inf, neginf=-np.inf)

    def sloped(self, score: Score, aims: Aims, z: Floats) -> tuple[Floats, Floats]:
        """Return the score of each point, and its gradient."""
        mean, variance, of_mean, of_variance = self._moments(z, gradient=True)
        value, by_mean, by_std = score(mean, std := _std(variance, aims))
        gradient = by_mean[:, None] @ of_mean + (by_std / (2 * std))[:, None] @ of_variance
        return value, gradient[:, 0]

    def _moments(self, z: Floats, *, gradient: bool) -> list[Floats]:
        """Return the means and variances, N x k, and if asked their gradients, N x k x d."""
        mean, variance, _, *slopes = self.runtime.run(z, True, gradient, "float64", 1)
        if self.fantasy is None:
            return [mean, variance, *slopes]
        runtime, conditioned, follows = self.fantasy
        _, left, _, *slopes_left = runtime.run(z, True, gradient, "float64", 1)
        before = np.maximum(variance[:, conditioned], _TINY)
        share = left / before
        if gradient:
            of_share = slopes_left[1] - share[..., None] * slopes[1][:, conditioned]
            of_share /= before[..., None]
            slopes[1] = slopes[1] * share[:, follows, None]
            slopes[1] += variance[..., None] * of_share[:, follows]
        return [mean, variance * share[:, follows], *slopes]

    def _given(self, outputs: list[int], z: Floats, means: Floats) -> Sequence[Posterior[Any]]:
        """Return the posteriors of `outputs`, given exact measurements of `means` at `z`."""
        y = np.full((len(z), len(self.model.output_names)), np.nan)
        y[:, self.outputs] = means
        pretended = Observations.of(z, y, np.zeros(y.shape))
        posteriors = self.model.given(Observations.concatenate([self.seen, pretended]))
        return _of_outputs(self.model, outputs, posteriors)


def _of_outputs(
    model: Distillation, outputs: list[int], posteriors: Sequence[Posterior[Any]]
) -> Sequence[Posterior[Any]]:
    return posteriors if model.shared else [posteriors[j] for j in outputs]


def _std(variance: Floats, aims: Aims) -> Floats:
    return np.maximum(np.sqrt(variance), _LEAST_STD * aims.scales)
