"""Predictions and function draws. Nothing here touches the database once a model is loaded."""

import csv
import math
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import Response

from distill.data.inputs import Inputs
from distill.errors import InvalidInput
from distill.ops import Floats
from service.api import openapi
from service.api.context import SMALL_BYTES, Context
from service.api.registry import Entry
from service.api.routing import DirectRoute, json_response, new_router, read_json, single_values
from service.api.schemas import (
    PredictAnswer,
    PredictionOptions,
    PredictRequest,
    SampleAnswer,
    SampleRequest,
)

router = new_router("predictions")

ALWAYS = ("mean", "variance", "noise_variance", "in_domain")
GRADIENTS = ("mean_gradient", "variance_gradient")


async def predict_from_query(request: Request) -> Response:
    """The mean and the latent variance at each `x`."""
    context = Context.of(request)
    query = parse_qsl(
        request.scope["query_string"].decode(errors="replace"), keep_blank_values=True
    )
    asked = PredictRequest.parse(single_values(query, ("x",)), "")
    entry = await context.registry.get(asked.model, asked.version)
    inputs = entry.loaded.model.inputs
    return await _predict(context, entry, asked, inputs.encode(_rows(asked.x, inputs)))


router.add_api_route(
    "/predict",
    predict_from_query,
    route_class_override=DirectRoute,
    response_model=PredictAnswer,
    openapi_extra=openapi.query(
        PredictRequest,
        {"model": "bracket", "x": ["1.0,steel", "2.5,brass"]},
        x={"type": "array", "items": {"type": "string"}, "description": "A point, as a CSV row."},
    ),
)


@router.post(
    "/predict",
    response_model=PredictAnswer,
    openapi_extra=openapi.json_body(
        PredictRequest,
        rows=openapi.POINTS_EXAMPLE,
        named={"model": "bracket", "x": [{"load": 1.0, "alloy": "steel"}], "gradient": True},
    ),
)
async def predict(request: Request) -> Response:
    """The mean and the latent variance at the points `x`, which may have batch dimensions."""
    context = Context.of(request)
    asked, content = await read_json(request, PredictRequest)
    entry = await context.registry.get(asked.model, asked.version)
    encode = partial(entry.loaded.model.inputs.encode, asked.x)
    x = await context.compute(encode, large=len(content) > SMALL_BYTES)
    return await _predict(context, entry, asked, x)


@router.post(
    "/sample",
    response_model=SampleAnswer,
    openapi_extra=openapi.json_body(
        SampleRequest, draws={**openapi.POINTS_EXAMPLE, "count": 3, "seed": 0}
    ),
)
async def sample(request: Request) -> Response:
    """Draws of the latent function. Draw i depends only on the version, the seed and i."""
    context = Context.of(request)
    asked, _ = await read_json(request, SampleRequest)
    entry = await context.registry.get(asked.model, asked.version)
    model = entry.loaded.model

    def draw() -> Response:
        points = count_points(model.inputs.encode(asked.x))
        context.require_answerable(asked.count * points * len(model.output_names))
        samples = model.sample(asked.x, count=asked.count, seed=asked.seed)
        return json_response({**_source(entry), "samples": samples})

    return await context.compute(draw, large=True)


def count_points(x: Floats) -> int:
    return math.prod(x.shape[:-1])


def evaluate(
    context: Context,
    entry: Entry,
    x: Floats,
    options: PredictionOptions,
    *,
    gradient: bool,
    covariance: bool,
) -> dict[str, Any]:
    """The arrays of a prediction at the encoded points `x`, by name."""
    model = entry.loaded.model
    each = 3 + gradient * 2 * x.shape[-1] + covariance * x.shape[-2]
    context.require_answerable(count_points(x) * len(model.output_names) * each)
    prediction = model.predict_encoded(
        x,
        gradient=gradient,
        covariance=covariance,
        precision=options.precision,
        out_of_domain=options.out_of_domain,
    )
    context.metrics.count_points(prediction.in_domain)
    names = ALWAYS + GRADIENTS * gradient + ("covariance",) * covariance
    return {name: getattr(prediction, name) for name in names}


async def _predict(context: Context, entry: Entry, asked: PredictRequest, x: Floats) -> Response:
    wanted = {"gradient": asked.gradient, "covariance": asked.covariance}

    def answer() -> Response:
        return json_response(_source(entry) | evaluate(context, entry, x, asked, **wanted))

    kind = (asked.precision, *wanted.values())
    return await context.predict(entry, answer, points=count_points(x), kind=kind)


def _source(entry: Entry) -> dict[str, Any]:
    return {"model": entry.loaded.row.model, "version": entry.loaded.row.version}


def _rows(points: list[str], inputs: Inputs) -> list[list[Any]]:
    """Each `x` of a query as a row. A level that has a comma is quoted, as in CSV."""
    try:
        rows = [next(csv.reader([text])) if '"' in text else text.split(",") for text in points]
    except csv.Error as error:
        raise InvalidInput(f"x: expected values separated by commas ({error})") from None
    if len(inputs) == 1:
        rows = [[value] for row in rows for value in row]
    if not inputs.categorical:
        with suppress(ValueError):  # Left as text, it is refused by name, or read as a date.
            return [[float(value) for value in row] for row in rows]
    return rows
