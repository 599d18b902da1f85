"""The latent posterior of the outputs that a problem concerns, as acquisition functions use it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.likelihoods.outputs import Likelihoods
from distill.optimize import fantasies
from distill.optimize.acquisition import Objectives
from distill.optimize.history import History
from distill.optimize.latent import LatentMoments
from distill.optimize.problem import Problem
from distill.optimize.warping import WarpedGP, warped_gp
from distill.pipeline.observations import Observations
from distill.pipeline.state import ModelState
from distill.posterior.base import Posterior
from distill.posterior.conditioned import Conditioned

_TINY = float(np.finfo(float).tiny)


class _Fantasy(NamedTuple):
    """An approximate fantasy, in which only some outputs are conditioned on the pending points.

    Attributes:
        conditioned: the positions of those outputs, whose posteriors `latent` has.
        follows: for each output, which of the conditioned ones it takes its loss of variance from.
    """

    latent: LatentMoments
    conditioned: list[int]
    follows: NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Surrogate:
    """The posteriors of the output groups at the positions `groups`, on transformed inputs.

    Attributes:
        warps: for some of those positions, the GP that stands in for the group's own.
    """

    problem: Problem
    state: ModelState
    groups: list[int]
    latent: LatentMoments
    warps: dict[int, WarpedGP] = field(default_factory=dict)
    fantasy: _Fantasy | None = None

    @classmethod
    def of(cls, problem: Problem, state: ModelState) -> Self:
        """Select the groups with an objective or a constraint, or all if there is no objective."""
        groups = [
            i
            for i, group in enumerate(state.distillation.groups)
            if problem.goal.concerns[group.columns].any() or not problem.goal.signs.any()
        ]
        posteriors = [state.posteriors[i] for i in groups]
        latent = LatentMoments(posteriors, state.graphs.latent(tuple(groups)))
        return cls(problem, state, groups, latent)

    def warped(self, history: History) -> Self:
        """Replace the posterior of each objective that is better modelled on a warped scale."""
        state, problem = self.state, self.problem
        rivals = problem.space.has_fixed_values(history.rows.x)
        is_final = problem.arguments.acquisition == "mean"
        warps = {
            i: gp
            for i in self.groups
            if (gp := warped_gp(state, history, problem.goal, i, rivals=rivals, is_final=is_final))
        }
        if not warps:
            return self
        posteriors = [
            warps[i].posterior if i in warps else state.posteriors[i] for i in self.groups
        ]
        latent = LatentMoments.on(state.distillation.domain, posteriors)
        return replace(self, latent=latent, warps=warps)

    @property
    def outputs(self) -> list[int]:
        """The model's columns of the k outputs that it predicts."""
        return [j for i in self.groups for j in self.state.distillation.groups[i].columns]

    @cached_property
    def objectives(self) -> Objectives:
        model, goal, outputs = self.state.distillation, self.problem.goal, self.outputs
        priors = {j: model.output_teachers[j].prior for j in outputs}
        likelihoods = {j: model.likelihoods[j] for j in outputs}
        for i, gp in self.warps.items():
            j = model.groups[i].columns.start
            priors[j], likelihoods[j] = gp.posterior.prior, gp.likelihood
        space = self.problem.space
        centre = space.project(space.corners.mean(axis=0, keepdims=True))
        return Objectives(
            signs=goal.signs[outputs],
            targets=self.on_its_scale(goal.targets[None])[0],
            limits=self.on_its_scale(goal.limits.T).T,
            scales=np.sqrt([prior.variances(centre)[0] or 1.0 for prior in priors.values()]),
            likelihoods=Likelihoods(likelihoods.values()),
        )

    def on_its_scale(self, latent: Floats) -> Floats:
        """Convert N x p latent values of the model to N x k of the surrogate. Infinities stay."""
        values = latent.copy()
        for i, gp in self.warps.items():
            group = self.state.distillation.groups[i]
            j = group.columns.start
            rows = np.isfinite(latent[:, j])
            values[rows, j] = gp.warp(group.likelihoods[0].inverse_link(NUMPY, latent[rows, j]))
        return values[:, self.outputs]

    def fantasize(self, z: Floats, means: Floats) -> Self:
        """Condition on noise-free observations of `means` at `z`, as a kriging believer does.

        That leaves every mean as it is, and lowers the variances. If conditioning all groups would
        cost too much, only some are conditioned: see `fantasies`.
        """
        if not len(z):
            return self
        points, graphs = np.vstack([self.state.pending.x, z]), self.latent.graphs
        most = fantasies.most_outputs(len(points))
        if len(self.groups) <= most:
            posteriors = self._condition(self.groups, z, means)
            return replace(self, latent=LatentMoments(posteriors, graphs))
        # A model with several groups has one output in each.
        students = [self.state.distillation.groups[i].student.posterior for i in self.groups]
        conditioned, follows = fantasies.representatives(students, points, most)
        posteriors = self._condition([self.groups[i] for i in conditioned], z, means)
        latent = LatentMoments(posteriors, graphs.latent(tuple(conditioned)))
        return replace(self, fantasy=_Fantasy(latent, conditioned, follows))

    def means(self, z: Floats) -> Floats:
        return self.latent.means(z)

    def moments(self, z: Floats, *, gradient: bool = False) -> list[Floats]:
        """Return the means and variances, N x k, and if asked their gradients, N x k x d."""
        if not len(z):
            return [self.means(z)] * 2
        mean, variance, *gradients = self.latent(z, gradient=gradient)
        if self.fantasy is None:
            return [mean, variance, *gradients]
        latent, conditioned, follows = self.fantasy
        _, left, *gradients_left = latent(z, gradient=gradient)
        before = np.maximum(variance[:, conditioned], _TINY)
        share = left / before
        if gradient:
            of_share = gradients_left[1] - share[..., None] * gradients[1][:, conditioned]
            of_share /= before[..., None]
            gradients[1] = gradients[1] * share[:, follows, None]
            gradients[1] += variance[..., None] * of_share[:, follows]
        return [mean, variance * share[:, follows], *gradients]

    def _condition(self, groups: list[int], z: Floats, means: Floats) -> list[Posterior[Any]]:
        model = self.state.distillation
        y = np.full((len(z), len(model.output_names)), np.nan)
        y[:, self.outputs] = means
        fantasy = Observations.of(z, y, np.zeros(y.shape))
        return [
            Conditioned(self.warps[i].posterior, fantasy.rows(model.groups[i].columns))
            if i in self.warps
            else self.state.fantasized(i, fantasy)
            for i in groups
        ]
