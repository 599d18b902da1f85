"""Chooses a batch greedily: each point as if those before it had been measured as predicted."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from distill import limits
from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.backends.threads import limit_threads
from distill.optimize import design, failures, pareto, resolution
from distill.optimize.acquisition import Objectives, best_mean, expected_improvement, uncertainty
from distill.optimize.batch import Batch
from distill.optimize.failures import Success
from distill.optimize.history import History
from distill.optimize.latent import LatentMoments
from distill.optimize.pool import NEAR, CandidatePool, Flaw, nearness
from distill.optimize.problem import Problem
from distill.optimize.score import Score
from distill.optimize.search import maximise
from distill.optimize.suggestion import Suggestion, named_points
from distill.optimize.surrogate import Surrogate
from distill.pipeline.doubted import unrepeated_outliers
from distill.pipeline.state import ModelState
from distill.teachers.diagnostics import FEWEST_ROWS_TO_FIT

_BEST_ROWS = 8  # The search looks closely around this many of the best rows.
# A batch scores this many candidates again, counted once for each output. With one output, that is
# all that the limits allow. Each of its points still scores at least the second number.
_RESCORED, _LEAST_RESCORED = limits.CANDIDATES_SCORED, 512
_NO_GAIN = 2.0  # A log EI that is this far below a slight gain, once flattened, is no gain at all.
_REFINEMENTS = 3  # At most this many runs in a row may lie beside earlier ones.
_SURE = 0.95  # A recommended point need be no likelier to succeed than this.


@limit_threads(1)
def suggest(problem: Problem, state: ModelState, *, for_people: bool = False) -> Suggestion:
    """Choose the points that `problem` asks for, and predict their outputs.

    `for_people` rounds them to the digits that a person can set.
    """
    with np.errstate(over="ignore", under="ignore"):
        search = _Search(problem, state)
        batch = search.design() if search.knows_too_little() else search.optimise()
    x = np.array(batch.x)
    if for_people and problem.listed is None:
        x = resolution.rounded(x, problem.space, problem.pending)
    return search.assess(x, batch.warnings)


@limit_threads(1)
def assess_pending(problem: Problem, state: ModelState) -> Suggestion:
    """Return what `suggest` would say of the pending points, had it just chosen them."""
    with np.errstate(over="ignore", under="ignore"):
        return _Search(problem, state).assess(problem.pending)


def _predicted(state: ModelState, x: Floats) -> list[Floats]:
    """Return the model's means and variances, without compiling a graph for so few points."""
    model = state.distillation
    latent = LatentMoments.on(model.domain, state.posteriors)(model.domain.transform(NUMPY, x))
    return model.likelihoods.moments(NUMPY, *latent)


class _Search:
    """One call of `suggest`. `log_feasibility` is the model's own, whatever the search warps."""

    def __init__(self, problem: Problem, state: ModelState) -> None:
        self._problem, self._state, self._space = problem, state, problem.space
        self._name, self._history = problem.arguments.acquisition, History.of(state)
        self._plain = plain = Surrogate.of(problem, state)
        self._success = Success.of(self._history, self._space.domain)
        self.log_feasibility = Score(plain, plain.objectives.log_feasibility, self._success)
        # The runs are part of the seed, so that a loop does not try the same points at every step.
        self._runs = np.vstack([self._history.measured, self._history.failed])
        self._rng = np.random.default_rng([problem.arguments.seed, len(self._runs)])

    @np.errstate(over="ignore", under="ignore")
    def assess(self, x: Floats, warnings: tuple[str, ...] = ()) -> Suggestion:
        """Return the points `x` with the model's predictions and their feasibility."""
        inputs = self._space.domain.inputs
        feasibility = np.exp(self.log_feasibility(inputs.transform(x)))
        mean, variance = _predicted(self._state, x)
        return Suggestion(named_points(inputs, x), mean, variance, feasibility, warnings)

    def knows_too_little(self) -> bool:
        """Return whether there is no objective, too few rows, or no difference in their results."""
        goal, rows = self._problem.goal, len(self._history.measured)
        fitted = self._state.distillation.groups[0].fit.fitted
        if not rows or not (goal.signs.any() or self._name == "variance"):
            return True
        if self._name == "mean" or fitted is None:
            return False
        if rows < FEWEST_ROWS_TO_FIT and not fitted:
            return True
        sought = goal.signs != 0 if goal.signs.any() else np.ones(len(goal.signs), bool)
        if self._name == "ei" and not len(self._front):  # Until then, feasibility alone is sought.
            sought = goal.constrained
        return self._state.distillation.keeps_rows and self._history.is_flat(sought)

    def design(self) -> Batch:
        """Fill the space, away from where runs are known to fail or to break a constraint."""
        problem, history, chance = self._problem, self._history, self._known_feasibility()
        batch = Batch(problem, history, chance)
        is_sobol = not (chance or batch.listed or self._space.lattice.is_constrained.any())

        def choose(pool: CandidatePool) -> int:
            allowed = pool.least_flawed(batch.taken, Flaw(0))
            if is_sobol:
                return int(allowed[0])
            gaps = pool.gaps(np.vstack([self._runs, batch.taken]))[allowed]
            if chance:  # A gap of 1 stands for any that is larger, or infinite.
                gaps = gaps.clip(max=1) * np.exp(chance(pool.z[allowed]))
            return int(self._rng.choice(allowed[gaps == gaps.max()]))

        for _ in range(problem.arguments.count):
            done = len(self._runs) + len(batch.taken)
            batch.add(design.draws(self._space, problem.arguments.seed, done), choose, Flaw(0))
        return batch

    def optimise(self) -> Batch:
        """Add, one at a time, the point at which the acquisition function is highest."""
        can_miss = bool(self._success or self._plain.objectives.constrained)
        batch = Batch(self._problem, self._history, self.log_feasibility if can_miss else None)
        for _ in range(self._problem.arguments.count):
            if not (self._name == "ei" and self._repeats_doubted_best(batch)):
                self._add_best(batch)
        return batch

    def _add_best(self, batch: Batch) -> None:
        stages, objectives = self._stages(batch.taken), self._surrogate.objectives
        ignored = Flaw.BESIDE_A_RUN
        if self._name == "mean":
            ignored |= Flaw.MEASURED
        elif self._has_been_refining:
            ignored = Flaw(0)
        most = _RESCORED // (self._problem.arguments.count * len(objectives.signs))

        def found() -> Iterator[Floats]:
            maxima, samples = maximise(stages, self._space, self._best_rows, self._rng)
            yield maxima[[stages[-1](maxima).argmax()]]
            yield np.vstack([maxima, samples])
            if objectives.constrained:  # A narrow feasible region may have been missed.
                yield maximise([self.log_feasibility], self._space, self._best_rows, self._rng)[0]

        def choose(pool: CandidatePool) -> int:
            return pool.best(stages[-1], batch.taken, ignored, max(most, _LEAST_RESCORED))

        batch.add(found(), choose, ignored)
        if stages[-1].discounts_noise and ignored:
            gain = Score(stages[-1].surrogate, stages[-1].acquisition)(batch.taken[-1:])[0]
            if gain < objectives.log_slight_gain - _NO_GAIN:
                batch.remark("the model expects no improvement")

    def _stages(self, taken: Floats) -> list[Score]:
        """Return the scores to maximise in turn, given the points that are `taken` so far."""
        surrogate, objectives, success = self._surrogate, self._surrogate.objectives, self._success
        if self._name == "mean":
            best_run = self._history.measured[self._ranking[:1]]
            floor = success.log_probability(best_run)[0] if success else 0.0
            penalty = partial(failures.at_least, min(floor, np.log(_SURE)))
            front = self._front
            front = front if len(front) else pareto.front(objectives.losses(self._incumbent_means))
            stages = best_mean(objectives, front, self._worst, surrogate.moments(taken))
            return [Score(surrogate, stage, success, penalty) for stage in stages]
        caution = partial(failures.by_power, success.power(taken) if success else 1.0)
        believer = surrogate.fantasize(taken, surrogate.means(taken))
        if self._name == "variance":
            return [Score(believer, uncertainty(objectives), success, caution)]
        front = self._front_with(taken)
        acquisition = expected_improvement(objectives, front, self._worst)
        return [Score(believer, acquisition, success, caution, bool(len(front)))]

    def _repeats_doubted_best(self, batch: Batch) -> bool:
        """Add a row that counts for little, but would improve on the front if it were right.

        Measuring it again shows whether it was a mistake or a new best.
        """
        (x, y), objectives = self._doubted, self._surrogate.objectives
        for i in _best_first(objectives, y):
            values = objectives.feasible_values(y[[i]])
            is_better = len(values) and not (self._front_with(batch.taken) <= values).all(1).any()
            if is_better and batch.repeat(x[i]):
                return True
        return False

    def _known_feasibility(self) -> Callable[[Floats], Floats] | None:
        """Return as much of `log_feasibility` as rests on runs that have differed."""
        history, constrained = self._history, self._problem.goal.constrained
        if len(history.measured) >= FEWEST_ROWS_TO_FIT and not history.is_flat(constrained):
            return self.log_feasibility
        return self._success.log_probability if self._success and len(history.passed) else None

    def _front_with(self, taken: Floats) -> Floats:
        expected = self._surrogate.objectives.feasible_values(self._surrogate.means(taken))
        return pareto.extended(self._front, expected)

    @cached_property
    def _surrogate(self) -> Surrogate:
        return self._plain if self._name == "variance" else self._plain.warped(self._history)

    @cached_property
    def _has_been_refining(self) -> bool:
        """Whether each of the latest runs lay beside an earlier one.

        An overconfident model would stay there for ever, so the next point then keeps its distance.
        """
        x = self._history.rows.x
        runs = self._space.coordinates(self._space.domain.inputs.transform(x))
        latest = range(len(runs) - _REFINEMENTS, len(runs))
        return len(self._state.observations) >= _REFINEMENTS and all(
            nearness(runs[[i]], runs[: max(i, 0)])[0] <= NEAR for i in latest
        )

    @cached_property
    def _doubted(self) -> tuple[Floats, Floats]:
        """The inputs, and the surrogate's values, of the outliers that no other row has tested."""
        x, latent = unrepeated_outliers(self._state)
        y = self._surrogate.on_its_scale(latent)
        means = self._surrogate.means(self._space.domain.inputs.transform(x))
        return x, np.where(np.isnan(y), means, y)

    @cached_property
    def _incumbents(self) -> Floats:
        """The rows, projected into the space, so that a suggestion could beat the best of them."""
        rows, moved = self._history.measured, self._problem.arguments.candidates is None
        return self._space.project(rows) if moved or self._space.fixed else rows

    @cached_property
    def _incumbent_means(self) -> Floats:
        return self._surrogate.means(self._incumbents)

    @cached_property
    def _ranking(self) -> NDArray[np.intp]:
        return _best_first(self._surrogate.objectives, self._incumbent_means)

    @cached_property
    def _best_rows(self) -> Floats:
        return self._incumbents[self._ranking[:_BEST_ROWS]]

    @cached_property
    def _front(self) -> Floats:
        return pareto.front(self._surrogate.objectives.feasible_values(self._incumbent_means))

    @cached_property
    def _worst(self) -> Floats:
        """The worst value of each objective among the rows."""
        return np.asarray(self._surrogate.objectives.losses(self._incumbent_means).max(axis=0))


def _best_first(objectives: Objectives, means: Floats) -> NDArray[np.intp]:
    """Order rows by their distance from feasibility, then by their best rank in an objective."""
    beyond = (
        np.maximum(means - objectives.limits[:, 1], objectives.limits[:, 0] - means).clip(0)
        / objectives.scales
    )
    ranks = objectives.losses(means).argsort(axis=0).argsort(axis=0)
    return np.asarray(np.lexsort([ranks.min(axis=1, initial=len(means)), beyond.sum(axis=1)]))
