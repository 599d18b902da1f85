"""The routes for predictions, draws, Sobol indices and suggestions. They need no database."""

from starlette.requests import Request
from starlette.responses import Response

from service.api import answering, bodies, openapi
from service.api.routing import new_router, require_known_query
from service.api.schemas import PredictAnswer, SampleAnswer, SensitivityAnswer, SuggestAnswer
from service.serving.requests import (
    PredictRequest,
    SampleRequest,
    SensitivityRequest,
    SuggestRequest,
)

router = new_router("predictions")


@router.get(
    "/predict",
    response_model=PredictAnswer,
    openapi_extra=openapi.query(
        PredictRequest,
        {"model": "bracket", "x": ["1.0,steel", "2.5,brass"]},
        x={"type": "array", "items": {"type": "string"}, "description": "A point, as a CSV row."},
    ),
)
async def predict_from_query(request: Request) -> Response:
    """Predict the mean and the latent variance at each `x`."""
    return await answering.respond(request, "query", [request.scope["query_string"]])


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
    """Predict the mean and the latent variance at the points `x`, which may be batched."""
    require_known_query(request, ())
    return await answering.respond(request, "json", await bodies.read(request))


@router.post(
    "/sample",
    response_model=SampleAnswer,
    openapi_extra=openapi.json_body(
        SampleRequest, draws={**openapi.POINTS_EXAMPLE, "count": 3, "seed": 0}
    ),
)
async def sample(request: Request) -> Response:
    """Draw from the latent function. Draw i depends only on the version, the seed and i."""
    return await answering.respond(request, "sample", await bodies.read(request))


@router.post(
    "/sensitivity",
    response_model=SensitivityAnswer,
    openapi_extra=openapi.json_body(
        SensitivityRequest,
        normal={
            "model": "bracket",
            "distributions": {"load": {"type": "norm", "loc": 2.5, "scale": 0.5}},
        },
    ),
)
async def sensitivity(request: Request) -> Response:
    """Estimate each input's Sobol indices, with intervals that carry the model's uncertainty."""
    chunks = await bodies.read(request)
    bodies.require_small(chunks)
    return await answering.respond(request, "sensitivity", chunks)


@router.post(
    "/suggest",
    response_model=SuggestAnswer,
    openapi_extra=openapi.json_body(
        SuggestRequest, best={"model": "bracket", "minimize": "sag", "count": 2}
    ),
)
async def suggest(request: Request) -> Response:
    """Suggest the points to measure next. They depend only on the version and the request."""
    require_known_query(request, ())
    return await answering.respond(request, "suggest", await bodies.read(request))
