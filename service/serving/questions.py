"""The calls that take many predictions to answer: draws and suggestions."""

import math
from typing import Any

import numpy as np

from distill import limits
from distill.errors import TooLarge
from distill.hosting import HostedModel
from service.documents import to_json
from service.errors import Conflict
from service.serving.calls import Answer, Call, require_finite
from service.serving.requests import SampleRequest, SuggestRequest, TrialsRequest
from service.serving.tensors import Floats


class SampleCall(Call):
    """A call to POST /sample."""

    def __init__(self, request: SampleRequest) -> None:
        self._request = request
        self.model, self.version = self._request.model, self._request.version
        self.cost_key = self._request.count

    def points(self, model: HostedModel) -> Floats:
        return model.inputs.encode(self._request.x)

    def answer(self, model: HostedModel, version: int, x: Floats) -> Answer:
        samples = model.sample(self._request.x, count=self._request.count, seed=self._request.seed)
        require_finite({"samples": samples})
        return Answer(to_json({"model": self.model, "version": version, "samples": samples}))

    def _estimate(self, model: HostedModel, shape: tuple[int, ...]) -> tuple[int, float]:
        return self._request.count, model.seconds_to_sample(shape[:-1], self._request.count)


class SuggestCall(Call):
    """A call to POST /suggest."""

    def __init__(self, request: SuggestRequest) -> None:
        self._request = request
        self.model, self.version = self._request.model, self._request.version
        self.cost_key = None

    def points(self, model: HostedModel) -> Floats:
        """Validate the request, and return an empty array of the shape of the points to suggest."""
        self._problem = model.problem(self._request)
        return np.empty((self._request.count, len(model.inputs)))

    def answer(self, model: HostedModel, version: int, x: Floats) -> Answer:
        found = model.solve(self._problem)
        arrays = {name: getattr(found, name) for name in ("mean", "variance", "feasibility")}
        require_finite(arrays)
        return Answer(to_json({"model": self.model, "version": version, "x": found.x, **arrays}))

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
        super().__init__(SuggestRequest.parse({**(goal or {}), **dict(request), **target}, ""))
