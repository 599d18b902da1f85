"""A request for predictions, draws or suggestions, from its bytes to its answer's.

The API process runs this for small calls and a helper process for large ones, so nothing here
knows of either.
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

ALWAYS = ("mean", "variance", "noise_variance", "in_domain")
GRADIENTS = ("mean_gradient", "variance_gradient")

_VALUE_SECONDS = 1e-7  # To write one number as JSON.
_FEW_VALUES = 8  # In the mean. So few are written sooner from lists than from arrays.
_EXPONENT = re.compile(r"([\d.][eE])\+(?=\d+(?:,|%2[cC]|$))")


class Answer(NamedTuple):
    """`json_bytes` is the length of the body's JSON, if raw tensors follow it."""

    body: bytes
    points: int = 0
    outside: int = 0
    json_bytes: int | None = None


class CallCost(NamedTuple):
    """The numbers in an answer, and an estimate of the time to make and write them."""

    values: int
    seconds: float


class GraphKey(NamedTuple):
    """Names one of the graphs that a model builds when it first needs them."""

    precision: str
    variance: bool
    gradient: bool
    outside: bool = False


class Call(ABC):
    """`graph` is the one that it runs, if any. `effort_key` settles its cost for a shape."""

    model: str
    version: int | None
    effort_key: object
    graph: GraphKey | None = None
    joint = False

    @abstractmethod
    def points(self, model: HostedModel) -> Floats:
        """Encoded, `... x N x d`."""

    @abstractmethod
    def answer(self, model: HostedModel, version: int, x: Floats) -> Answer: ...

    @abstractmethod
    def _effort(self, model: HostedModel, shape: tuple[int, ...]) -> tuple[int, float]:
        """The numbers for each point and output, and the seconds to compute all of them."""

    def cost(self, model: HostedModel, shape: tuple[int, ...], limit: int) -> CallCost:
        """For points of this `shape`. Refuses an answer of more than `limit` numbers."""
        each, seconds = self._effort(model, shape)
        values = math.prod(shape[:-1]) * model.costs.outputs * each
        advice = "Ask for less at a time, or raise DISTILL_MAX_ANSWER_VALUES."
        limits.require(values, limit, "values in the answer", advice)
        return CallCost(values, seconds + _VALUE_SECONDS * values)


class _PredictionCall(Call):
    _quantiles: tuple[float, ...] = ()

    def __init__(
        self, options: PredictionOptions, *, variance: bool, gradient: bool, covariance: bool
    ) -> None:
        self._options, self._variance, self._gradient = options, variance, gradient
        self.graph, self.joint = GraphKey(options.precision, variance, gradient), covariance
        self.effort_key = (gradient, covariance)

    def answer(self, model: HostedModel, version: int, x: Floats) -> Answer:
        prediction = (model.predict_encoded if model.inputs.categorical else model.predict)(
            x,
            variance=self._variance,
            gradient=self._gradient,
            covariance=self.joint,
            precision=self._options.precision,
            out_of_domain=self._options.out_of_domain,
        )
        names = ALWAYS + GRADIENTS * self._gradient + ("covariance",) * self.joint
        arrays = {name: getattr(prediction, name) for name in names}
        if self._quantiles:
            arrays["quantiles"] = np.array([prediction.quantile(q) for q in self._quantiles])
        if logs := model.log_outputs:
            arrays["log"] = np.array(logs)
        body, json_bytes = self._write(arrays, version)
        if json_bytes or b"null" in body:  # As orjson writes NaN, and quicker to look for.
            _require_finite(arrays)
        flags = prediction.in_domain.tobytes()
        return Answer(body, len(flags), flags.count(0), json_bytes)

    def _effort(self, model: HostedModel, shape: tuple[int, ...]) -> tuple[int, float]:
        points, (n, d) = shape[:-1], shape[-2:]
        seconds = model.seconds_to_predict(points, gradient=self._gradient, covariance=self.joint)
        return 3 + self._gradient * 2 * d + self.joint * n + len(self._quantiles), seconds

    def _write(self, arrays: dict[str, Any], version: int) -> tuple[bytes, int | None]:
        if arrays["mean"].size <= _FEW_VALUES:
            arrays = {name: one if one is None else one.tolist() for name, one in arrays.items()}
        return to_json({"model": self.model, "version": version, **arrays}), None


class _JsonCall(_PredictionCall):
    def __init__(self, asked: PredictRequest, x: Any) -> None:
        super().__init__(
            asked, variance=asked.variance, gradient=asked.gradient, covariance=asked.covariance
        )
        self.model, self.version, self._x = asked.model, asked.version, x
        self._quantiles, self.effort_key = asked.quantile, (self.effort_key, len(asked.quantile))

    def points(self, model: HostedModel) -> Floats:
        return model.inputs.encode(self._x)


class _QueryCall(_JsonCall):
    def __init__(self, query: bytes) -> None:
        rows, others = [], []
        for field in query.decode(errors="replace").split("&"):
            if field.startswith("x="):
                rows.append(_unquoted(field[2:]))
            else:
                others.append(field)
        super().__init__(_all_but_points("&".join(others), bool(rows)), rows)

    def points(self, model: HostedModel) -> Floats:
        """Each `x` is a row. A level that has a comma is quoted, as in CSV."""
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
            except ValueError:  # Left as text, it is refused by name, or read as a date.
                pass
        return inputs.encode(rows)


def _unquoted(row: str) -> str:
    # In a query a plus is a space, but whoever writes 1e+3 means the number.
    return unquote_plus(_EXPONENT.sub(r"\1%2B", row) if "+" in row else row)


@lru_cache
def _all_but_points(query: str, has_points: bool) -> PredictRequest:
    """Cached, since a caller's queries differ only in their points."""
    fields = single_values(parse_qsl(query, keep_blank_values=True), ["quantile"])
    if fields.pop("x", None) is not None:
        raise InvalidInput("x: expected x=1,2,3")
    return PredictRequest.parse(fields | ({"x": None} if has_points else {}), "")


class InferenceCall(_PredictionCall):
    def __init__(
        self, content: bytes, name: str, version: int | None, header_length: str | None
    ) -> None:
        asked, self._raw = tensors.parse(content, header_length)
        self._asked = asked
        self.tensor = asked.inputs[0]
        known = (*ALWAYS, *GRADIENTS, "covariance")
        self._binary = wanted = asked.binary_by_output(default=ALWAYS, known=known)
        gradient = not wanted.keys().isdisjoint(GRADIENTS)
        variance = not wanted.keys().isdisjoint(("variance", "variance_gradient", "covariance"))
        super().__init__(
            asked.parameters,
            variance=variance,
            gradient=gradient,
            covariance="covariance" in wanted,
        )
        self.model, self.version = name, version
        self._id = {} if asked.id is None else {"id": asked.id}

    def points(self, model: HostedModel) -> Floats:
        return tensors.points(self._asked, self._raw, model)

    def _write(self, arrays: dict[str, Any], version: int) -> tuple[bytes, int | None]:
        outputs, raw = tensors.encode(arrays, self._binary)
        source = {"model_name": self.model, "model_version": str(version)}
        header = to_json({**source, **self._id, "outputs": outputs})
        return b"".join([header, *raw]), len(header) if raw else None


class _SampleCall(Call):
    def __init__(self, content: bytes) -> None:
        self._asked = SampleRequest.parse(parse_object(content or b"{}"), "")
        self.model, self.version = self._asked.model, self._asked.version
        self.effort_key = self._asked.count

    def points(self, model: HostedModel) -> Floats:
        return model.inputs.encode(self._asked.x)

    def answer(self, model: HostedModel, version: int, x: Floats) -> Answer:
        samples = model.sample(self._asked.x, count=self._asked.count, seed=self._asked.seed)
        _require_finite({"samples": samples})
        return Answer(to_json({"model": self.model, "version": version, "samples": samples}))

    def _effort(self, model: HostedModel, shape: tuple[int, ...]) -> tuple[int, float]:
        return self._asked.count, model.seconds_to_sample(shape[:-1], self._asked.count)


class _SuggestCall(Call):
    def __init__(self, content: bytes) -> None:
        self._asked = SuggestRequest.parse(parse_object(content or b"{}"), "")
        self.model, self.version, self.effort_key = self._asked.model, self._asked.version, None

    def points(self, model: HostedModel) -> Floats:
        """It has none yet, so this only checks it, and gives the shape of its answer's."""
        self._goal = model.goal(self._asked)
        return np.empty((self._asked.count, len(model.inputs)))

    def answer(self, model: HostedModel, version: int, x: Floats) -> Answer:
        found = model.suggested(self._goal)
        arrays = {name: getattr(found, name) for name in ("mean", "variance", "feasibility")}
        _require_finite(arrays)
        return Answer(to_json({"model": self.model, "version": version, "x": found.x, **arrays}))

    def _effort(self, model: HostedModel, shape: tuple[int, ...]) -> tuple[int, float]:
        return 2, math.inf  # A search holds the interpreter lock, however short it is.


def read(kind: str, content: bytes, details: dict[str, Any]) -> Call:
    match kind:
        case "query":
            return _QueryCall(content)
        case "infer":
            return InferenceCall(content, **details)
        case "sample":
            return _SampleCall(content)
        case "suggest":
            return _SuggestCall(content)
    asked = PredictRequest.parse(parse_object(content or b"{}"), "")
    return _JsonCall(asked, asked.x)


def _require_finite(arrays: dict[str, Any]) -> None:
    for name, array in arrays.items():
        if array is not None and not np.isfinite(array).all():
            raise InvalidInput(f"x: the model's {name} overflows at these points", code="overflow")
