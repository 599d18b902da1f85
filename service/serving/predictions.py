"""The calls for predictions: as JSON, as a query, and in the Open Inference Protocol."""

import csv
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any
from urllib.parse import parse_qsl, unquote_plus

import numpy as np

from distill import Prediction
from distill.errors import InvalidInput
from distill.hosting import HostedModel
from service.documents import parse_json, single_values, to_json
from service.serving import tensors
from service.serving.calls import Answer, Call, GraphKey, require_finite
from service.serving.requests import PredictionOptions, PredictRequest
from service.serving.tensors import Floats

DEFAULT_OUTPUTS = ("mean", "variance", "noise_variance", "in_domain")
GRADIENT_OUTPUTS = ("mean_gradient", "variance_gradient")

_FEW_VALUES = 8  # A mean of up to this many values is written faster from lists than from arrays.
# This matches the plus sign of an exponent, as in 1e+3, at the end of a value in a query.
_EXPONENT = re.compile(r"([\d.][eE])\+(?=\d+(?:,|%2[cC]|$))")


class _PredictionCall(Call):
    """The part of a prediction that is the same for JSON, a query and the inference protocol."""

    _quantiles: tuple[float, ...] = ()
    _noisy = False
    _input_covariance: Any = None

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
        predict: Callable[..., Prediction] = (
            model.predict_encoded if model.inputs.categorical else model.predict
        )
        if self._input_covariance is not None:
            predict = partial(model.predict_at, input_covariance=self._input_covariance)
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
            require_finite(arrays)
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
        if self._input_covariance is not None:
            return per_point, model.seconds_over_inputs(points, gradient=self._gradient)
        seconds = model.seconds_to_predict(points, gradient=self._gradient, covariance=self.joint)
        return per_point, seconds

    def _encode(
        self, arrays: dict[str, Any], distribution: dict[str, Any], version: int
    ) -> tuple[bytes, int | None]:
        """Return the response's body, and the length of its JSON if raw tensors follow that."""
        if arrays["mean"].size <= _FEW_VALUES:
            arrays = {name: one if one is None else one.tolist() for name, one in arrays.items()}
        return to_json({"model": self.model, "version": version, **arrays, **distribution}), None


class JsonCall(_PredictionCall):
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
        self._input_covariance = request.input_covariance
        self.cost_key = (self.cost_key, len(request.quantile), request.input_covariance is None)

    def points(self, model: HostedModel) -> Floats:
        return model.inputs.encode(self._x)


class QueryCall(JsonCall):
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
    if "input_covariance" in fields:
        text = fields["input_covariance"].encode()
        fields["input_covariance"] = parse_json(text, "input_covariance")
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
