"""The latent posterior of the outputs that a problem concerns, as acquisition functions use it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY, blocks
from distill.backends.ops import Floats
from distill.optimize import fantasies
from distill.optimize.acquisition import Acquisition, Objectives, noise_discount
from distill.optimize.problem import LatentGoal, Problem
from distill.pipeline.observations import Observations
from distill.pipeline.state import ModelState
from distill.posterior.base import Posterior
from distill.runtime.graph_cache import GraphCache
from distill.runtime.runner import Runtime

_LEAST_STD = 1e-12  # A std counts as at least this share of its output's scale.
_ARRAYS_OF_AN_ACQUISITION = 32  # An acquisition function holds about this many N x k arrays.
_TINY = float(np.finfo(float).tiny)


class _Fantasy(NamedTuple):
    """An approximate fantasy, in which only some outputs are conditioned on the pending points.

    Attributes:
        conditioned: the positions of those outputs, whose posteriors `runtime` has.
        follows: for each output, which of the conditioned ones it takes its loss of variance from.
    """

    runtime: Runtime
    conditioned: list[int]
    follows: NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Surrogate:
    """The posteriors of the output groups at the positions `groups`, on transformed inputs.

    With `discounts_noise`, every acquisition value includes the `noise_discount` at its point.
    """

    state: ModelState
    groups: list[int]
    graphs: GraphCache
    runtime: Runtime
    fantasy: _Fantasy | None = None
    discounts_noise: bool = False

    @classmethod
    def of(cls, goal: LatentGoal, state: ModelState) -> Self:
        """Select the groups with an objective or a constraint, or all if there is no objective."""
        groups = [
            i
            for i, group in enumerate(state.distillation.groups)
            if goal.concerns[group.columns].any() or not goal.signs.any()
        ]
        graphs = state.graphs.latent(tuple(groups))
        return cls(state, groups, graphs, Runtime([state.posteriors[i] for i in groups], graphs))

    @property
    def outputs(self) -> list[int]:
        """The model's columns of the k outputs that it predicts."""
        return [j for i in self.groups for j in self.state.distillation.groups[i].columns]

    def objectives(self, problem: Problem) -> Objectives:
        model, outputs = self.state.distillation, self.outputs
        teachers = [model.output_teachers[j] for j in outputs]
        centre = problem.space.project(problem.space.corners.mean(axis=0, keepdims=True))
        return Objectives(
            signs=problem.goal.signs[outputs],
            targets=problem.goal.targets[outputs],
            limits=problem.goal.limits[outputs],
            scales=np.sqrt([teacher.prior.variances(centre)[0] or 1.0 for teacher in teachers]),
            likelihoods=model.likelihoods.select(outputs),
        )

    def fantasize(self, z: Floats, means: Floats) -> Self:
        """Condition on noise-free observations of `means` at `z`, as a kriging believer does.

        That leaves every mean as it is, and lowers the variances. If conditioning all groups would
        cost too much, only some are conditioned: see `fantasies`.
        """
        if not len(z):
            return self
        points = np.vstack([self.state.pending.x, z])
        most = fantasies.most_outputs(len(points))
        if len(self.groups) <= most:
            return replace(
                self, runtime=Runtime(self._condition(self.groups, z, means), self.graphs)
            )
        # A model with several groups has one output in each.
        students = [self.state.distillation.groups[i].student.posterior for i in self.groups]
        conditioned, follows = fantasies.representatives(students, points, most)
        posteriors = self._condition([self.groups[i] for i in conditioned], z, means)
        runtime = Runtime(posteriors, self.graphs.latent(tuple(conditioned)))
        return replace(self, fantasy=_Fantasy(runtime, conditioned, follows))

    def means(self, z: Floats) -> Floats:
        if not len(z):
            return np.empty((0, len(self.outputs)))
        return self.runtime.run(z, variance=False, precision="float64", threads=1)[0]

    def moments(self, z: Floats) -> tuple[Floats, Floats]:
        if not len(z):
            return self.means(z), self.means(z)
        mean, variance = self._moments(z, gradient=False)
        return mean, variance

    def evaluate(self, acquisition: Acquisition, objectives: Objectives, z: Floats) -> Floats:
        """Return each point's acquisition value, in blocks, so memory does not grow with `z`."""
        parts = []
        for rows in blocks(len(z), _ARRAYS_OF_AN_ACQUISITION * len(objectives.signs) + z.shape[1]):
            mean, variance = self._moments(z[rows], gradient=False)
            std = _std(variance, objectives)
            parts.append(acquisition(mean, std)[0])
            if self.discounts_noise:
                noise = objectives.likelihoods.noise_at(NUMPY, z[rows])[:, objectives.columns]
                parts[-1] = parts[-1] + noise_discount(std[:, objectives.columns], noise)[0]
        return np.nan_to_num(np.concatenate(parts), nan=-np.inf, neginf=-np.inf)

    def evaluate_with_gradient(
        self, acquisition: Acquisition, objectives: Objectives, z: Floats
    ) -> tuple[Floats, Floats]:
        """Return each point's acquisition value, and its gradient by the point."""
        mean, variance, of_mean, of_variance = self._moments(z, gradient=True)
        std = _std(variance, objectives)
        value, by_mean, by_std = acquisition(mean, std)
        gradient = np.zeros(z.shape)
        if self.discounts_noise:
            columns, by_std = objectives.columns, by_std.copy()
            noise = objectives.likelihoods.noise_at(NUMPY, z)[:, columns]
            discount, of_std, of_noise = noise_discount(std[:, columns], noise)
            value = value + discount
            by_std[:, columns] += of_std
            for k, j in enumerate(columns):
                if profile := objectives.likelihoods[j].noise_profile:
                    gradient += (of_noise * noise)[:, [k]] * profile.log_gradient(z)
        through = by_mean[:, None] @ of_mean + (by_std / (2 * std))[:, None] @ of_variance
        return value, gradient + through[:, 0]

    def _moments(self, z: Floats, *, gradient: bool) -> list[Floats]:
        """Return the means and variances, N x k, and if asked their gradients, N x k x d."""
        mean, variance, _, *gradients = self.runtime.run(z, True, gradient, "float64", 1)
        if self.fantasy is None:
            return [mean, variance, *gradients]
        runtime, conditioned, follows = self.fantasy
        _, left, _, *gradients_left = runtime.run(z, True, gradient, "float64", 1)
        before = np.maximum(variance[:, conditioned], _TINY)
        share = left / before
        if gradient:
            of_share = gradients_left[1] - share[..., None] * gradients[1][:, conditioned]
            of_share /= before[..., None]
            gradients[1] = gradients[1] * share[:, follows, None]
            gradients[1] += variance[..., None] * of_share[:, follows]
        return [mean, variance * share[:, follows], *gradients]

    def _condition(self, groups: list[int], z: Floats, means: Floats) -> Sequence[Posterior[Any]]:
        model = self.state.distillation
        y = np.full((len(z), len(model.output_names)), np.nan)
        y[:, self.outputs] = means
        fantasy = Observations.of(z, y, np.zeros(y.shape))
        latent = Observations.concatenate([self.state.pending, fantasy])
        return [model.groups[i].posterior(latent) for i in groups]


def _std(variance: Floats, objectives: Objectives) -> Floats:
    return np.maximum(np.sqrt(variance), _LEAST_STD * objectives.scales)
