"""Choose points one at a time, each as if those before it had been measured as expected."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill import limits
from distill.backends.ops import Floats
from distill.errors import InvalidInput
from distill.optimize import design, pareto, scores
from distill.optimize.belief import Belief
from distill.optimize.goal import Goal
from distill.optimize.pool import Pool
from distill.optimize.scores import Aims
from distill.optimize.search import searched
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.posterior.base import Posterior
from distill.runtime.templates import Templates
from distill.teachers.review import FEWEST_ROWS_TO_FIT

_LISTED = 4_096  # A space with no more points is searched whole.
_BEST_ROWS = 8  # Around which the search looks closely.
# A batch scores this many candidates again, counted once for each output. With one output, that is
# all that the limits allow. Each of its points still scores at least the second number.
_RESCORED, _LEAST_RESCORED = limits.CANDIDATES_SCORED, 512


def suggest(
    goal: Goal,
    model: Distillation,
    observations: Observations,
    posteriors: Sequence[Posterior[Any]],
    templates: Templates,
) -> tuple[Floats, Floats]:
    """Return the points, encoded and in the user's units, and their chances of feasibility."""
    belief = Belief.of(goal, model, observations, posteriors, templates)
    rows = _rows(model, observations)
    batch, acquisition = _Batch(goal, belief, rows), goal.wish.acquisition
    guessing = len(rows) < FEWEST_ROWS_TO_FIT and model.reports[0].fitted is False
    aimless = not goal.signs.any() and acquisition != "variance"
    filling = not len(rows) or aimless or (guessing and acquisition != "mean")
    with np.errstate(over="ignore", under="ignore"):
        x = np.array([batch.fill() if filling else batch.seek() for _ in range(goal.wish.count)])
        z = model.units.inputs.logged(x)
        return x, np.exp(belief.worth(batch.aims.feasibility, batch.aims, z))


class _Batch:
    """Each call of `fill` or `seek` adds a point, and returns it in the user's units."""

    def __init__(self, goal: Goal, belief: Belief, rows: Floats) -> None:
        space, inputs = goal.space, goal.space.units.inputs
        self._goal, self._space, self._belief, self._rows = goal, space, belief, rows
        self.aims, self._taken = belief.aims(goal), inputs.logged(goal.pending)
        # The rows are part of the seed, so that a loop does not try the same points at every step.
        self._rng = np.random.default_rng([goal.wish.seed, len(rows)])
        listed = goal.candidates
        if listed is None and space.size(rows[:0]) <= _LISTED:
            listed = space.every_point()
        self._pool = None if listed is None else Pool(listed, space, rows, self._taken)

    def fill(self) -> Floats:
        """Add a space-filling point."""
        taken = np.vstack([self._rows, self._taken])
        if self._pool is not None:
            return self._take_listed(self._pool, self._pool.take_farthest(taken, self._rng))
        return self._take(design.sequence(self._space, self._goal.wish.seed, len(taken)))

    def seek(self) -> Floats:
        """Add the point at which the acquisition function is highest."""
        aims, belief, expected = self.aims, self._belief, self._belief.means(self._taken)
        if (name := self._goal.wish.acquisition) == "mean":
            stages = scores.best_mean(aims, self._reference_front, expected)
        else:
            belief, stages = belief.pretending(self._taken, expected), scores.uncertainty(aims)
        if name == "ei":
            stages = scores.improvement(aims, pareto.extended(self._front, aims.feasible(expected)))
        worth = partial(belief.worth, stages[-1], aims)
        if self._pool is not None:
            most = max(_RESCORED // (self._goal.wish.count * len(belief.outputs)), _LEAST_RESCORED)
            best = self._pool.take_best(worth, most, measured_too=name == "mean")
            return self._take_listed(self._pool, best)
        points = searched(belief, stages, aims, self._space, self._best_rows, self._rng)
        order = np.argsort(-worth(points), kind="stable")
        return self._take(points[order], measured_too=name == "mean")

    @cached_property
    def _marks(self) -> Floats:
        """The rows, moved into the space, so that the best is one that a suggestion could beat."""
        moved = self._goal.candidates is None or self._space.fixed
        return self._space.nearest(self._rows) if moved else self._rows

    @cached_property
    def _known(self) -> Floats:
        return self._belief.means(self._marks)

    @cached_property
    def _best_rows(self) -> Floats:
        return self._marks[_best_first(self.aims, self._known)[:_BEST_ROWS]]

    @cached_property
    def _front(self) -> Floats:
        return pareto.front(self.aims.feasible(self._known))

    @cached_property
    def _reference_front(self) -> Floats:
        """The front of the feasible rows or, if there is none, of all rows."""
        return self._front if len(self._front) else pareto.front(self.aims.signed(self._known))

    def _take_listed(self, pool: Pool, position: int) -> Floats:
        self._taken = np.vstack([self._taken, pool.z[position]])
        return np.asarray(pool.x[position])

    def _take(self, ranked: Iterable[Floats], *, measured_too: bool = False) -> Floats:
        """Add the first point that is new; or if all have been measured, the first not taken."""
        space, chosen = self._space, None
        for z in ranked:
            if not space.repeats(z, self._taken):
                if measured_too or not space.repeats(z, self._rows):
                    chosen = z
                    break
                chosen = z if chosen is None else chosen
        if chosen is None:
            raise InvalidInput(
                f"count: is {self._goal.wish.count}, but the bounds are too narrow to hold so many "
                "different points, given `fixed` and `pending`"
            )
        self._taken = np.vstack([self._taken, chosen])
        return space.shown(chosen)


def _rows(model: Distillation, observations: Observations) -> Floats:
    """Return the distinct points at which any output has been measured."""
    seen = model.ledger.remembered(observations)
    parts = [one.rows.x if one.rows else one.support for one in model.factorised]
    parts.append(model.units.inputs.logged(seen.x[~np.isnan(seen.y).all(axis=1)]))
    return np.unique(np.vstack(parts), axis=0)


def _best_first(aims: Aims, means: Floats) -> NDArray[np.intp]:
    """Positions: the nearest to being feasible, and of those, the best in any objective."""
    beyond = np.maximum(means - aims.ends[:, 1], aims.ends[:, 0] - means).clip(0) / aims.scales
    ranks = aims.signed(means).argsort(axis=0).argsort(axis=0)
    return np.asarray(np.lexsort([ranks.min(axis=1, initial=len(means)), beyond.sum(axis=1)]))
