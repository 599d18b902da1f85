"""Parses a request for predictions, draws or suggestions, estimates its cost, and answers it.

The API process runs this code for small calls and a helper process runs it for large ones, so it
depends on neither.
"""

import csv
import math
import re
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote_plus

import numpy as np

from distill import limits
from distill.errors import InvalidInput
from distill.hosting import HostedModel
from service.documents import parse_object, single_values, to_json
from service.serving import tensors
from service.serving.requests import (
    PredictionOptions,
    PredictRequest,
    SampleRequest,
    SuggestRequest,
)
from service.serving.tensors import Floats

DEFAULT_OUTPUTS = ("mean", "variance", "noise_variance", "in_domain")
GRADIENT_OUTPUTS = ("mean_gradient", "variance_gradient")

_SECONDS_PER_VALUE = 1e-7  # Writing one number as JSON takes about this long.
_FEW_VALUES = 8  # A mean of up to this many values is written faster from lists than from arrays.
# This matches the plus sign of an exponent, as in 1e+3, at the end of a value in a query.
_EXPONENT = re.compile(r"([\d.][eE])\+(?=\d+(?:,|%2[cC]|$))")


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
        joint: whether the call asks for the joint covariance.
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


class _PredictionCall(Call):
    """The part of a prediction that is the same for JSON, a query and the inference protocol."""

    _quantiles: tuple[float, ...] = ()
    _noisy = False

    def __init__(
        self, options: PredictionOptions, *, variance: bool, gradient: bool, covariance: bool
    ) -> None:
        self._options = options
        self._variance = variance
        self._gradient = gradient
        self.joint = covariance
        self.graph = GraphKey(options.precision, variance, gradient)
        self.cost_key = (gradient, covariance)

    def answer(self, model: HostedModel, version: int, x: Floats) -> Answer:
        predict = model.predict_encoded if model.inputs.categorical else model.predict
        prediction = predict(
            x,
            variance=self._variance,
            gradient=self._gradient,
            covariance=self.joint,
            precision=self._options.precision,
            out_of_domain=self._options.out_of_domain,
        )
        names: tuple[str, ...] = DEFAULT_OUTPUTS
        if self._gradient:
            names += GRADIENT_OUTPUTS
        if self.joint:
            names += ("covariance",)
        arrays = {name: getattr(prediction, name) for name in names}
        if self._quantiles:
            arrays["quantiles"] = np.array(
                [prediction.quantile(q, noisy=self._noisy) for q in self._quantiles]
            )
        body, json_bytes = self._encode(arrays, model.distribution_of(prediction), version)
        # orjson writes NaN and infinity as null, and searching for that is quicker than checking
        # every array. Raw tensors must always be checked.
        if json_bytes or b"null" in body:
            _require_finite(arrays)
        flags = prediction.in_domain.tobytes()
        return Answer(body, points=len(flags), outside=flags.count(0), json_bytes=json_bytes)

    def _estimate(self, model: HostedModel, shape: tuple[int, ...]) -> tuple[int, float]:
        n, d = shape[-2:]
        per_point = 3 + len(self._quantiles)  # The 3 are the mean, the variance and the noise.
        if self._gradient:
            per_point += 2 * d
        if self.joint:
            per_point += n
        points = shape[:-1]
        seconds = model.seconds_to_predict(points, gradient=self._gradient, covariance=self.joint)
        return per_point, seconds

    def _encode(
        self, arrays: dict[str, Any], distribution: dict[str, Any], version: int
    ) -> tuple[bytes, int | None]:
        """Return the response's body, and the length of its JSON if raw tensors follow that."""
        if arrays["mean"].size <= _FEW_VALUES:
            arrays = {name: one if one is None else one.tolist() for name, one in arrays.items()}
        return to_json({"model": self.model, "version": version, **arrays, **distribution}), None


class _JsonCall(_PredictionCall):
    """A call to POST /predict."""

    def __init__(self, request: PredictRequest, x: Any) -> None:
        super().__init__(
            request,
            variance=request.variance,
            gradient=request.gradient,
            covariance=request.covariance,
        )
        self.model, self.version = request.model, request.version
        self._x = x
        self._quantiles, self._noisy = request.quantile, request.noisy
        self.cost_key = (self.cost_key, len(request.quantile))

    def points(self, model: HostedModel) -> Floats:
        return model.inputs.encode(self._x)


class _QueryCall(_JsonCall):
    """A call to GET /predict."""

    def __init__(self, query: bytes) -> None:
        rows, others = [], []
        for field in query.decode(errors="replace").split("&"):
            if field.startswith("x="):
                rows.append(_unquote_row(field[2:]))
            else:
                others.append(field)
        super().__init__(_parse_options("&".join(others), bool(rows)), rows)

    def points(self, model: HostedModel) -> Floats:
        """Parse each `x` as one CSV row, in which a level that contains a comma is quoted."""
        inputs = model.inputs
        try:
            rows = [next(csv.reader([t])) if '"' in t else t.split(",") for t in self._x]
        except csv.Error as error:
            raise InvalidInput(f"x: expected values separated by commas ({error})") from None
        if len(inputs) == 1:
            rows = [[value] for row in rows for value in row]
        if not inputs.categorical:
            try:
                return inputs.shaped(np.array([list(map(float, row)) for row in rows]), "x")
            # `encode` reads such text as a date, or refuses it with the input's name.
            except ValueError:
                pass
        return inputs.encode(rows)


def _unquote_row(row: str) -> str:
    # A plus sign in a query means a space, but in 1e+3 it is meant as part of the number.
    return unquote_plus(_EXPONENT.sub(r"\1%2B", row) if "+" in row else row)


@lru_cache
def _parse_options(query: str, has_points: bool) -> PredictRequest:
    """Parse a query from which the points have been removed.

    The result is cached, since one caller's queries usually differ only in their points.
    """
    fields = single_values(parse_qsl(query, keep_blank_values=True), ["quantile"])
    if fields.pop("x", None) is not None:
        raise InvalidInput("x: expected x=1,2,3")
    if has_points:
        fields["x"] = None  # The schema requires the field, but the points are parsed separately.
    return PredictRequest.parse(fields, "")


class InferenceCall(_PredictionCall):
    """A call to an `infer` route of the Open Inference Protocol."""

    def __init__(
        self, content: bytes, name: str, version: int | None, header_length: str | None
    ) -> None:
        request, self._raw = tensors.parse(content, header_length)
        self._request = request
        self.tensor = request.inputs[0]
        known = (*DEFAULT_OUTPUTS, *GRADIENT_OUTPUTS, "covariance")
        self._binary = wanted = request.binary_by_output(default=DEFAULT_OUTPUTS, known=known)
        gradient = not wanted.keys().isdisjoint(GRADIENT_OUTPUTS)
        variance = not wanted.keys().isdisjoint(("variance", "variance_gradient", "covariance"))
        super().__init__(
            request.parameters,
            variance=variance,
            gradient=gradient,
            covariance="covariance" in wanted,
        )
        self.model, self.version = name, version
        self._id = {} if request.id is None else {"id": request.id}

    def points(self, model: HostedModel) -> Floats:
        return tensors.points(self._request, self._raw, model)

    def _encode(
        self, arrays: dict[str, Any], distribution: dict[str, Any], version: int
    ) -> tuple[bytes, int | None]:
        outputs, raw = tensors.encode(arrays, self._binary)
        source = {"model_name": self.model, "model_version": str(version)}
        header = to_json({**source, **self._id, "outputs": outputs})
        return b"".join([header, *raw]), len(header) if raw else None


class _SampleCall(Call):
    """A call to POST /sample."""

    def __init__(self, content: bytes) -> None:
        self._request = SampleRequest.parse(parse_object(content or b"{}"), "")
        self.model, self.version = self._request.model, self._request.version
        self.cost_key = self._request.count

    def points(self, model: HostedModel) -> Floats:
        return model.inputs.encode(self._request.x)

    def answer(self, model: HostedModel, version: int, x: Floats) -> Answer:
        samples = model.sample(self._request.x, count=self._request.count, seed=self._request.seed)
        _require_finite({"samples": samples})
        return Answer(to_json({"model": self.model, "version": version, "samples": samples}))

    def _estimate(self, model: HostedModel, shape: tuple[int, ...]) -> tuple[int, float]:
        return self._request.count, model.seconds_to_sample(shape[:-1], self._request.count)


class _SuggestCall(Call):
    """A call to POST /suggest."""

    def __init__(self, content: bytes) -> None:
        self._request = SuggestRequest.parse(parse_object(content or b"{}"), "")
        self.model, self.version = self._request.model, self._request.version
        self.cost_key = None

    def points(self, model: HostedModel) -> Floats:
        """Validate the request, and return an empty array of the shape of the points to suggest."""
        self._problem = model.problem(self._request)
        return np.empty((self._request.count, len(model.inputs)))

    def answer(self, model: HostedModel, version: int, x: Floats) -> Answer:
        found = model.solve(self._problem)
        arrays = {name: getattr(found, name) for name in ("mean", "variance", "feasibility")}
        _require_finite(arrays)
        return Answer(to_json({"model": self.model, "version": version, "x": found.x, **arrays}))

    def _estimate(self, model: HostedModel, shape: tuple[int, ...]) -> tuple[int, float]:
        # The infinite cost sends every search to a helper process, since even a short one holds the
        # interpreter lock.
        return 2, math.inf


def read(kind: str, content: bytes, details: dict[str, Any]) -> Call:
    """Parse a call of this `kind`: "query", "infer", "sample", "suggest" or "json".

    `content` is the query or the body. `details` has the other arguments of an `InferenceCall`.
    """
    match kind:
        case "query":
            return _QueryCall(content)
        case "infer":
            return InferenceCall(content, **details)
        case "sample":
            return _SampleCall(content)
        case "suggest":
            return _SuggestCall(content)
    request = PredictRequest.parse(parse_object(content or b"{}"), "")
    return _JsonCall(request, request.x)


def _require_finite(arrays: dict[str, Any]) -> None:
    for name, array in arrays.items():
        if array is not None and not np.isfinite(array).all():
            raise InvalidInput(f"x: the model's {name} overflows at these points", code="overflow")
