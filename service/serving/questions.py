"""The calls that take many predictions to answer: draws, Sobol indices and suggestions."""

import math
from typing import Any

import numpy as np

from distill import Suggestion, limits
from distill.errors import TooLarge
from distill.hosting import Goal, HostedModel
from service.documents import to_json
from service.errors import Conflict
from service.serving.calls import Answer, Call, require_finite
from service.serving.limiters import THREAD_SECONDS
from service.serving.requests import (
    BestRequest,
    SampleRequest,
    SensitivityRequest,
    SuggestRequest,
    TrialsRequest,
)
from service.serving.tensors import Floats


class SampleCall(Call):
    """A call to POST /sample."""

    def __init__(self, request: SampleRequest) -> None:
        self._request = request
        self.model, self.version = self._request.model, self._request.version
        self.joint = request.paired
        self.cost_key = (request.count, request.paired)

    def points(self, model: HostedModel) -> Floats:
        return model.inputs.encode(self._request.x)

    def answer(self, model: HostedModel, version: int, x: Floats) -> Answer:
        asked = self._request
        samples = model.sample(asked.x, count=asked.count, seed=asked.seed, paired=asked.paired)
        require_finite({"samples": samples})
        return Answer(to_json({"model": self.model, "version": version, "samples": samples}))

    def _estimate(self, model: HostedModel, shape: tuple[int, ...]) -> tuple[int, float]:
        count, paired = self._request.count, self._request.paired
        seconds = model.seconds_to_sample(shape[:-1], count, paired=paired)
        if not paired:
            return count, seconds
        # A model keeps its paired draws, which are too large for the cache's budget. The added time
        # sends the call to a helper process, which keeps them for the rollout's next step.
        return 1, seconds + THREAD_SECONDS


class SensitivityCall(Call):
    """A call to POST /sensitivity."""

    def __init__(self, request: SensitivityRequest) -> None:
        self._request = request
        self.model, self.version = request.model, request.version
        self.cost_key = "sensitivity"

    def points(self, model: HostedModel) -> Floats:
        """Return an empty array with a row for each input, as the answer has."""
        return np.empty((len(model.inputs), len(model.inputs)))

    def answer(self, model: HostedModel, version: int, x: Floats) -> Answer:
        found = model.sobol_indices(self._request.distributions, self._request.seed)
        names = {"inputs": model.input_names, "outputs": model.output_names}
        fields = {**names, **found.arrays, "warnings": found.warnings}
        return Answer(to_json({"model": self.model, "version": version, **fields}))

    def _estimate(self, model: HostedModel, shape: tuple[int, ...]) -> tuple[int, float]:
        # Each input has two indices, and two ends for each one's interval. The infinite cost sends
        # the call to a helper process.
        return 6, math.inf


class BestCall(Call):
    """A call to POST /best. `stored` is the model's goal, if the request has none."""

    def __init__(self, request: BestRequest, stored: dict[str, Any] | None) -> None:
        self._goal = request if stored is None else Goal.parse(stored, "")
        self.model, self.version = request.model, request.version
        self.cost_key = "best"

    def points(self, model: HostedModel) -> Floats:
        """Validate the goal, and return an array of no points."""
        model.require_goal(self._goal)
        return np.empty((0, len(model.inputs)))

    def answer(self, model: HostedModel, version: int, x: Floats) -> Answer:
        ids = model.best(**{name: getattr(self._goal, name) for name in Goal.model_fields})
        return Answer(to_json({"model": self.model, "version": version, "ids": ids}))

    def _estimate(self, model: HostedModel, shape: tuple[int, ...]) -> tuple[int, float]:
        return 0, math.inf  # Like a search, it may fit a GP to each warped objective.


class SuggestCall(Call):
    """A call to POST /suggest."""

    def __init__(self, request: SuggestRequest, *, for_people: bool = False) -> None:
        self._request, self._for_people = request, for_people
        self.model, self.version = self._request.model, self._request.version
        self.cost_key = None

    def points(self, model: HostedModel) -> Floats:
        """Validate the request, and return an empty array of the shape of the points to suggest."""
        self._problem = model.problem(self._request)
        return np.empty((self._request.count, len(model.inputs)))

    def answer(self, model: HostedModel, version: int, x: Floats) -> Answer:
        found = model.solve(self._problem, for_people=self._for_people)
        require_finite(arrays := _arrays(found))
        fields = {"x": found.x, **arrays, "warnings": found.warnings}
        return Answer(to_json({"model": self.model, "version": version, **fields}))

    def _estimate(self, model: HostedModel, shape: tuple[int, ...]) -> tuple[int, float]:
        # The infinite cost sends every search to a helper process, since even a short one holds the
        # interpreter lock.
        return 2, math.inf


class TrialsCall(SuggestCall):
    """The search of POST /models/{name}/trials, for the stored `goal` and the open trials."""

    def __init__(
        self,
        request: TrialsRequest,
        name: str,
        version: int,
        goal: dict[str, Any] | None,
        pending: list[dict[str, Any]],
        *,
        for_people: bool = False,
    ) -> None:
        if goal is None and request.acquisition != "variance":
            raise Conflict(
                f"goal: {name!r} has none to suggest for; store one with PUT /models/{name}/goal",
                code="no_goal",
            )
        limits.require(request.count, limits.SUGGESTIONS, "count")
        if len(pending) + request.count > limits.PENDING_POINTS:
            raise TooLarge(
                f"count: {len(pending):,} trials are open, and {request.count:,} more would be "
                f"over the limit of {limits.PENDING_POINTS:,}. Observe or abandon some first",
                code="too_many_trials",
            )
        target = {"model": name, "version": version, "pending": pending or None}
        search = SuggestRequest.parse({**(goal or {}), **dict(request), **target}, "")
        super().__init__(search, for_people=for_people)


class ForecastCall(Call):
    """What the page shows beside each open trial: the predictions, and the feasibility."""

    def __init__(
        self, name: str, version: int, goal: dict[str, Any] | None, trials: list[dict[str, Any]]
    ) -> None:
        self._goal, self._ids = Goal.parse(goal or {}, ""), [trial["id"] for trial in trials]
        self._pending = [trial["x"] for trial in trials]
        self.model, self.version = name, version
        self.cost_key = None

    def points(self, model: HostedModel) -> Floats:
        return model.inputs.encode(self._pending)

    def answer(self, model: HostedModel, version: int, x: Floats) -> Answer:
        found = model.assess(self._pending, self._goal)
        return Answer(to_json({"ids": self._ids, **_arrays(found)}))

    def _estimate(self, model: HostedModel, shape: tuple[int, ...]) -> tuple[int, float]:
        return 2, math.inf  # Like a search, it fits a classifier to the failed runs.


def _arrays(found: Suggestion) -> dict[str, Any]:
    return {name: getattr(found, name) for name in ("mean", "variance", "feasibility")}
