"""Chooses a batch greedily: each point as if those before it had been measured as predicted."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from distill import limits
from distill.backends.ops import Floats
from distill.backends.threads import limit_threads
from distill.errors import InvalidInput
from distill.optimize import design, pareto
from distill.optimize.acquisition import Objectives, best_mean, expected_improvement, uncertainty
from distill.optimize.pool import CandidatePool
from distill.optimize.problem import Problem
from distill.optimize.search import maximise
from distill.optimize.suggestion import Suggestion, named_points
from distill.optimize.surrogate import Surrogate
from distill.pipeline.doubted import unrepeated_outliers
from distill.pipeline.state import ModelState
from distill.teachers.diagnostics import FEWEST_ROWS_TO_FIT

_LISTED = 4_096  # A space with no more points than this is searched exhaustively.
_BEST_ROWS = 8  # The search looks closely around this many of the best rows.
# A batch scores this many candidates again, counted once for each output. With one output, that is
# all that the limits allow. Each of its points still scores at least the second number.
_RESCORED, _LEAST_RESCORED = limits.CANDIDATES_SCORED, 512


@limit_threads(1)
def suggest(problem: Problem, state: ModelState) -> Suggestion:
    """Choose the points that `problem` asks for, and predict their outputs."""
    model = state.distillation
    surrogate = Surrogate.of(problem.goal, state)
    rows = _measured_points(state)
    batch, acquisition = _Batch(problem, surrogate, rows), problem.arguments.acquisition
    is_unfitted = len(rows) < FEWEST_ROWS_TO_FIT and model.groups[0].fit.fitted is False
    has_no_objective = not problem.goal.signs.any() and acquisition != "variance"
    fills_space = not len(rows) or has_no_objective or (is_unfitted and acquisition != "mean")
    add = batch.add_space_filling if fills_space else batch.add_best
    with np.errstate(over="ignore", under="ignore"):
        x = np.array([add() for _ in range(problem.arguments.count)])
        z = model.domain.inputs.transform(x)
        feasibility = np.exp(
            surrogate.evaluate(batch.objectives.log_feasibility, batch.objectives, z)
        )
    mean, variance = state.runtime.run(x)[:2]
    return Suggestion(named_points(model.domain.inputs, x), mean, variance, feasibility)


class _Batch:
    """A batch that is being chosen. Each `add_` method returns its point in the user's units."""

    def __init__(self, problem: Problem, surrogate: Surrogate, rows: Floats) -> None:
        space, inputs = problem.space, problem.space.domain.inputs
        self._problem, self._space, self._surrogate, self._rows = problem, space, surrogate, rows
        self.objectives, self._taken = (
            surrogate.objectives(problem),
            inputs.transform(problem.pending),
        )
        # The rows are part of the seed, so that a loop does not try the same points at every step.
        self._rng = np.random.default_rng([problem.arguments.seed, len(rows)])
        listed = problem.candidates
        if listed is None and space.count_points(rows[:0]) <= _LISTED:
            listed = space.every_point()
        self._pool = None if listed is None else CandidatePool(listed, space, rows, self._taken)

    def add_space_filling(self) -> Floats:
        """Add a space-filling point."""
        taken = np.vstack([self._rows, self._taken])
        if self._pool is not None:
            return self._take_listed(self._pool, self._pool.take_farthest(taken, self._rng))
        return self._take(design.sequence(self._space, self._problem.arguments.seed, len(taken)))

    def add_best(self) -> Floats:
        """Add the point at which the acquisition function is highest."""
        objectives, surrogate, expected = (
            self.objectives,
            self._surrogate,
            self._surrogate.means(self._taken),
        )
        if (name := self._problem.arguments.acquisition) == "mean":
            stages = best_mean(objectives, self._reference_front, surrogate.moments(self._taken))
        else:
            surrogate, stages = surrogate.fantasize(self._taken, expected), uncertainty(objectives)
        if name == "ei":
            front = pareto.extended(self._front, objectives.feasible_values(expected))
            if (repeat := self._take_doubted_best(front)) is not None:
                return repeat
            stages = expected_improvement(objectives, front)
            surrogate = replace(surrogate, discounts_noise=bool(len(front)))
        evaluate = partial(surrogate.evaluate, stages[-1], objectives)
        if self._pool is not None:
            most = max(
                _RESCORED // (self._problem.arguments.count * len(surrogate.outputs)),
                _LEAST_RESCORED,
            )
            best = self._pool.take_best(evaluate, most, measured_too=name == "mean")
            return self._take_listed(self._pool, best)
        points = maximise(surrogate, stages, objectives, self._space, self._best_rows, self._rng)
        order = np.argsort(-evaluate(points), kind="stable")
        return self._take(points[order], measured_too=name == "mean")

    def _take_doubted_best(self, front: Floats) -> Floats | None:
        """Add a row that counts for little, but would improve on `front` if it were right.

        Measuring it again shows whether it was a mistake or a new best.
        """
        space, (x, y) = self._space, self._doubted
        z = space.domain.inputs.transform(x)
        y = np.where(np.isnan(y), self._surrogate.means(z), y)
        for i in _best_first(self.objectives, y):
            values = self.objectives.feasible_values(y[[i]])
            is_better = len(values) and not (front <= values).all(axis=1).any()
            if not is_better or space.is_duplicate(z[i], self._taken):
                continue
            if self._pool is not None:
                if (position := self._pool.take_equal(z[i])) is not None:
                    return self._take_listed(self._pool, position)
            elif space.is_duplicate(z[i], space.project(z[[i]])):
                self._taken = np.vstack([self._taken, z[i]])
                return np.asarray(np.clip(x[i], *space.bounds.T))
        return None

    @cached_property
    def _doubted(self) -> tuple[Floats, Floats]:
        """The inputs and latent values of the outliers that no other row has yet tested."""
        state = self._surrogate.state
        x, y = unrepeated_outliers(state)
        return x, y[:, self._surrogate.outputs]

    @cached_property
    def _incumbents(self) -> Floats:
        """The rows, projected into the space, so that a suggestion could beat the best of them."""
        moved = self._problem.candidates is None or self._space.fixed
        return self._space.project(self._rows) if moved else self._rows

    @cached_property
    def _incumbent_means(self) -> Floats:
        return self._surrogate.means(self._incumbents)

    @cached_property
    def _best_rows(self) -> Floats:
        return self._incumbents[_best_first(self.objectives, self._incumbent_means)[:_BEST_ROWS]]

    @cached_property
    def _front(self) -> Floats:
        return pareto.front(self.objectives.feasible_values(self._incumbent_means))

    @cached_property
    def _reference_front(self) -> Floats:
        """The front of the feasible rows or, if there is none, of all rows."""
        return (
            self._front
            if len(self._front)
            else pareto.front(self.objectives.losses(self._incumbent_means))
        )

    def _take_listed(self, pool: CandidatePool, position: int) -> Floats:
        self._taken = np.vstack([self._taken, pool.z[position]])
        return np.asarray(pool.x[position])

    def _take(self, ranked: Iterable[Floats], *, measured_too: bool = False) -> Floats:
        """Add the first point that is new; or if all have been measured, the first not taken."""
        space, chosen = self._space, None
        for z in ranked:
            if not space.is_duplicate(z, self._taken):
                if measured_too or not space.is_duplicate(z, self._rows):
                    chosen = z
                    break
                chosen = z if chosen is None else chosen
        if chosen is None:
            raise InvalidInput(
                f"count: is {self._problem.arguments.count}, but the bounds are too narrow to hold "
                "so many different points, given `fixed` and `pending`"
            )
        self._taken = np.vstack([self._taken, chosen])
        return space.untransform(chosen)


def _measured_points(state: ModelState) -> Floats:
    """Return the distinct transformed points at which any output has been measured."""
    model = state.distillation
    observed = model.row_index.in_use(state.observations)
    parts = [group.rows.x if group.rows else group.teacher.support for group in model.groups]
    parts.append(model.domain.inputs.transform(observed.x[~np.isnan(observed.y).all(axis=1)]))
    return np.unique(np.vstack(parts), axis=0)


def _best_first(objectives: Objectives, means: Floats) -> NDArray[np.intp]:
    """Order rows by their distance from feasibility, then by their best rank in an objective."""
    beyond = (
        np.maximum(means - objectives.limits[:, 1], objectives.limits[:, 0] - means).clip(0)
        / objectives.scales
    )
    ranks = objectives.losses(means).argsort(axis=0).argsort(axis=0)
    return np.asarray(np.lexsort([ranks.min(axis=1, initial=len(means)), beyond.sum(axis=1)]))
