"""The points of a suggestion as they are chosen, and what must be said about them."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from distill.backends.ops import Floats
from distill.errors import InvalidInput
from distill.optimize.history import History
from distill.optimize.pool import LEAST_FEASIBILITY, NEAR, SAME, CandidatePool, Flaw, nearness
from distill.optimize.problem import Problem

_MOST_NAMED = 8  # A warning names this many of its points.
_REASONS = {
    Flaw.FAILED: "the same run has failed before",
    Flaw.MEASURED: "the same run has been measured before",
    Flaw.HOPELESS: f"the feasibility is under {LEAST_FEASIBILITY:.0%}",
    Flaw.NEAR_DUPLICATE: (
        f"each input is within {NEAR:.0%} of its range from a pending point or an earlier one"
    ),
}


class Batch:
    """A batch that is being chosen.

    Attributes:
        x: its points so far, in the user's units.
        taken: the pending points and then those, transformed.
        listed: the problem's only points, if it lists them.
    """

    def __init__(
        self,
        problem: Problem,
        history: History,
        log_feasibility: Callable[[Floats], Floats] | None,
    ) -> None:
        self._problem, self._history, self._log_feasibility = problem, history, log_feasibility
        self._remarks = defaultdict[str, list[int]](list)
        self.x: list[Floats] = []
        self.taken = problem.space.domain.inputs.transform(problem.pending)
        self.listed = None if problem.listed is None else self._pool(problem.listed)

    def add(
        self, found: Iterable[Floats], choose: Callable[[CandidatePool], int], ignored: Flaw
    ) -> None:
        """Add the point that `choose` picks among the listed ones, or else among those `found`.

        `found` yields sets of transformed points, and is read only until one gives no flaw.
        """
        space, choices = self._problem.space, []
        pools = (self._pool(space.untransform(z)) for z in found)
        for pool in [self.listed] if self.listed else pools:
            position = choose(pool)
            choices.append((pool.flaws(position) & ~ignored, pool, position))
            if not choices[-1][0]:
                break
        flaws, pool, position = min(choices, key=lambda choice: choice[0])
        if Flaw.TAKEN in flaws and not self.listed:
            raise InvalidInput(
                f"count: is {self._problem.arguments.count}, but the bounds are too narrow to hold "
                "so many different points, given `fixed`, `pending` and any `input_constraints`"
            )
        self._append(pool.take(position))
        for flaw, reason in _REASONS.items():
            if flaw in flaws:
                self.remark(reason)

    def repeat(self, x: Floats) -> bool:
        """Add the measured point `x` if it can be run again, and return whether it could."""
        space = self._problem.space
        z = space.domain.inputs.transform(x)
        others = space.coordinates(np.vstack([self.taken, self._history.failed]))
        if nearness(space.coordinates(z[None]), others)[0] <= SAME:
            return False
        if self.listed:
            if (position := self.listed.find(z)) is None:
                return False
            x = self.listed.take(position)
        elif not space.contains(x[None])[0]:
            return False
        self._append(x)
        return True

    def remark(self, reason: str) -> None:
        """Note why the latest point is of little use."""
        self._remarks[reason].append(len(self.x) - 1)

    @property
    def warnings(self) -> tuple[str, ...]:
        sentences = []
        for reason, positions in self._remarks.items():
            named = ", ".join(f"x[{i}]" for i in positions[:_MOST_NAMED])
            if len(positions) > _MOST_NAMED:
                named += f" and {len(positions) - _MOST_NAMED} more"
            sentences.append(f"At {named}, {reason}. The search found nothing better to suggest.")
        return (*self._problem.warnings, *sentences)

    def _append(self, x: Floats) -> None:
        self.x.append(x)
        self.taken = np.vstack([self.taken, self._problem.space.domain.inputs.transform(x)])

    def _pool(self, x: Floats) -> CandidatePool:
        return CandidatePool(x, self._problem.space, self._history, self._log_feasibility)
