"""A model that answers the questions of a campaign, about its goal, its trials and its rows."""

from typing import Any

import numpy as np

from distill.errors import InvalidInput
from distill.hosting.sized import SizedModel
from distill.optimize.problem import Goal, Problem, SuggestArguments, check_goal, pending_problem
from distill.optimize.suggestion import Suggestion
from distill.pipeline.listing import all_rows
from distill.pipeline.observations import Observations

# The search is imported where it is used, since SciPy's optimisers are slow to import.


class CampaignModel(SizedModel):
    def problem(self, arguments: SuggestArguments) -> Problem:
        """Check the arguments of `suggest`, which is quick, without searching."""
        return Problem.of(arguments, self._state)

    def require_goal(self, goal: Goal) -> None:
        """Raise unless `goal` has an objective, and `suggest` and `best` would take it."""
        check_goal(goal, self._state)

    def among_inputs(self, points: dict[int, dict[str, Any]]) -> dict[int, dict[str, Any]]:
        """Keep those of the `{input: value}` points that have this model's inputs and levels."""

        def can_encode(*some: dict[str, Any]) -> bool:
            try:
                self.inputs.encode(some)
            except InvalidInput:
                return False
            return True

        if not points or can_encode(*points.values()):
            return points
        return {key: point for key, point in points.items() if can_encode(point)}

    def solve(self, problem: Problem, *, for_people: bool = False) -> Suggestion:
        from distill.optimize.suggest import suggest

        return suggest(problem, self._state, for_people=for_people)

    def assess(self, points: list[dict[str, Any]], goal: Goal) -> Suggestion:
        """Predict at open trials, and give their chance of a result that meets `goal`."""
        from distill.optimize.suggest import assess_pending

        return assess_pending(pending_problem(goal, points, self._state), self._state)

    @property
    def search_bounds(self) -> list[list[float]]:
        bounds = self._state.distillation.search_bounds(self._state.observations)
        return bounds.tolist()  # type: ignore[no-any-return]

    def stored_rows(self) -> dict[int, dict[str, Any]]:
        """Map each row's id to what `as_observed` gives for it."""
        ids, rows = all_rows(self._state.distillation, self._state.observations)
        return dict(zip(ids.tolist(), self.as_observed(rows), strict=True))

    def as_observed(self, rows: Observations) -> list[dict[str, Any]]:
        """Return each row as JSON from which `observe` makes the same row.

        `rows()` cannot serve for that, since it fills in the model's own noise.
        """
        y, noise = (np.where(np.isnan(one), None, one).tolist() for one in (rows.y, rows.noise))  # type: ignore[call-overload]
        columns = zip(self.inputs.decode(rows.x), y, noise, (rows.failed > 0).tolist(), strict=True)
        return [
            dict(zip(("x", "y", "noise_variance", "failed"), row, strict=True)) for row in columns
        ]
