"""Choose points one at a time, each as if those before it had been measured as expected."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.optimize import design, scores
from distill.optimize.belief import Belief
from distill.optimize.goal import Goal
from distill.optimize.scores import Aims
from distill.optimize.search import searched
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.runtime.templates import Templates
from distill.teachers.review import FEWEST_ROWS_TO_FIT

_LISTED = 4_096  # A space with no more points is searched whole.
_BEST_ROWS = 8  # Around which the search looks closely.


def suggest(
    goal: Goal, model: Distillation, observations: Observations, templates: Templates
) -> tuple[Floats, Floats]:
    """The user's points, encoded, and the probability that each keeps the constraints."""
    belief, rows = Belief.of(goal, model, observations, templates), _rows(model, observations)
    batch, acquisition = _Batch(goal, belief, rows), goal.wish.acquisition
    guessing = len(rows) < FEWEST_ROWS_TO_FIT and model.reports[0].fitted is False
    aimless = not goal.signs.any() and acquisition != "variance"
    filling = not len(rows) or aimless or (guessing and acquisition != "mean")
    with np.errstate(over="ignore", under="ignore"):
        x = np.array([batch.fill() if filling else batch.seek() for _ in range(goal.wish.count)])
        z = model.units.inputs.logged(x)
        return x, np.exp(belief.worth(batch.aims.feasibility, batch.aims, z))


class _Batch:
    """Each call adds a point, and gives it in the user's units."""

    def __init__(self, goal: Goal, belief: Belief, rows: Floats) -> None:
        space, inputs = goal.space, goal.space.units.inputs
        self._goal, self._space, self._belief, self._rows = goal, space, belief, rows
        self.aims, self._taken = belief.aims(goal), inputs.logged(goal.pending)
        # The rows are part of the seed, so that a loop does not try the same points at every step.
        self._rng = np.random.default_rng([goal.wish.seed, len(rows)])
        self._pool = goal.candidates
        if self._pool is None and space.size(rows[:0]) <= _LISTED:
            self._pool = space.every_point()
        self._seen_pool = None if self._pool is None else inputs.logged(self._pool)
        # What is fixed, or outside the bounds, must not set a mark that no suggestion could reach.
        self._marks = space.nearest(rows) if goal.candidates is None or space.fixed else rows
        self._known = belief.means(self._marks)

    def fill(self) -> Floats:
        space, taken = self._space, np.vstack([self._rows, self._taken])
        if (pool := self._seen_pool) is None:
            return self._take(enumerate(design.sequence(space, self._goal.wish.seed, len(taken))))
        order = np.lexsort([self._rng.random(len(pool)), -space.gaps(pool, taken)])
        return self._take((i, pool[i]) for i in order)

    def seek(self) -> Floats:
        aims, known, expected = self.aims, self._known, self._belief.means(self._taken)
        if (name := self._goal.wish.acquisition) == "mean":
            belief, stages = self._belief, scores.best_mean(aims, known, expected)
        elif name == "ei":
            belief = self._belief.pretending(self._taken)
            stages = scores.improvement(aims, np.vstack([known, expected]))
        else:
            belief, stages = self._belief.pretending(self._taken), scores.uncertainty(aims)
        if (points := self._seen_pool) is None:
            best = self._marks[_best_first(aims, known)[:_BEST_ROWS]]
            points = searched(belief, stages, aims, self._space, best, self._rng)
        order = np.argsort(-belief.worth(stages[-1], aims, points), kind="stable")
        return self._take(((i, points[i]) for i in order), measured_too=name == "mean")

    def _take(self, ranked: Iterable[tuple[int, Floats]], *, measured_too: bool = False) -> Floats:
        """The first that is new; or if all have been measured, the first that is not taken."""
        space, listed, chosen = self._space, self._pool is not None, None
        for i, z in ranked:
            if not space.repeats(z, self._taken, exact=listed):
                if measured_too or not space.repeats(z, self._rows, exact=listed):
                    chosen = i, z
                    break
                chosen = chosen or (i, z)
        assert chosen is not None, "a goal is checked to leave enough points"
        i, z = chosen
        self._taken = np.vstack([self._taken, z])
        return np.asarray(space.shown(z) if self._pool is None else self._pool[i])


def _rows(model: Distillation, observations: Observations) -> Floats:
    """Where it has been measured."""
    seen = model.ledger.remembered(observations)
    parts = [one.rows.x if one.rows else one.support for one in model.factorised]
    parts.append(model.units.inputs.logged(seen.x[~np.isnan(seen.y).all(axis=1)]))
    return np.unique(np.vstack(parts), axis=0)


def _best_first(aims: Aims, means: Floats) -> NDArray[np.intp]:
    """Positions: the nearest to being feasible, and of those, the best in any objective."""
    beyond = np.maximum(means - aims.ends[:, 1], aims.ends[:, 0] - means).clip(0) / aims.scales
    ranks = aims.signed(means).argsort(axis=0).argsort(axis=0)
    return np.asarray(np.lexsort([ranks.min(axis=1, initial=len(means)), beyond.sum(axis=1)]))
