"""A parsed request for predictions, draws or suggestions, which can be sized and then answered.

The API process runs a small call and a helper process runs a large one, so a call depends on
neither. `kinds.py` lists the kinds of call.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from distill import limits
from distill.errors import InvalidInput
from distill.hosting import HostedModel
from service.serving.tensors import Floats

_SECONDS_PER_VALUE = 1e-7  # Writing one number as JSON takes about this long.


class Answer(NamedTuple):
    """The body of a response, and what the metrics and the headers need to know about it.

    Attributes:
        points: how many points were predicted.
        outside: how many of them were outside the model's bounds.
        json_bytes: the length of the JSON at the start of `body`, if raw tensors follow it.
    """

    body: bytes
    points: int = 0
    outside: int = 0
    json_bytes: int | None = None


class CallCost(NamedTuple):
    """How many numbers an answer holds, and the estimated seconds to compute and write them."""

    values: int
    seconds: float


class GraphKey(NamedTuple):
    """Identifies one of the graphs that a model builds when it first needs them."""

    precision: str
    variance: bool
    gradient: bool
    outside: bool = False


class Call(ABC):
    """One parsed request.

    Attributes:
        model: the name of the model.
        version: the version that was asked for, or None for the serving one.
        cost_key: equal for two calls that cost the same on points of the same shape.
        graph: the graph that the call runs, or None if it is not a prediction.
        joint: whether the call's cost depends on the size of a batch, as a joint covariance's does.
    """

    model: str
    version: int | None
    cost_key: object
    graph: GraphKey | None = None
    joint = False

    @abstractmethod
    def points(self, model: HostedModel) -> Floats:
        """Validate the call's points for `model`, and return them encoded, `... x N x d`."""

    @abstractmethod
    def answer(self, model: HostedModel, version: int, x: Floats) -> Answer:
        """Compute and encode the answer. `x` comes from `points`."""

    @abstractmethod
    def _estimate(self, model: HostedModel, shape: tuple[int, ...]) -> tuple[int, float]:
        """Return the answer's numbers per point and output, and the seconds to compute them all."""

    def cost(self, model: HostedModel, shape: tuple[int, ...], limit: int) -> CallCost:
        """Return the cost at points of this `shape`, or raise for over `limit` values."""
        per_point, seconds = self._estimate(model, shape)
        values = math.prod(shape[:-1]) * model.costs.outputs * per_point
        advice = "Ask for less at a time, or raise DISTILL_MAX_ANSWER_VALUES."
        limits.require(values, limit, "values in the answer", advice)
        return CallCost(values, seconds + _SECONDS_PER_VALUE * values)


def require_finite(arrays: dict[str, Any]) -> None:
    for name, array in arrays.items():
        if array is not None and not np.isfinite(array).all():
            raise InvalidInput(f"x: the model's {name} overflows at these points", code="overflow")
