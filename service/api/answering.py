"""Hands a call for predictions, draws or suggestions to the dispatcher, and builds the response."""

from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from service.api.cancellation import cancel_if_abandoned
from service.api.context import Context
from service.serving import tensors


async def respond(request: Request, kind: str, chunks: list[bytes], **details: Any) -> Response:
    """Return the response to a call of this `kind`, whose body or query is in `chunks`."""
    context = Context.of(request)
    answer = await context.dispatcher.answer(
        kind, chunks, details, partial(cancel_if_abandoned, request)
    )
    context.metrics.count_points(answer.points, answer.outside)
    if answer.json_bytes is None:
        return Response(answer.body, media_type="application/json")
    length = {tensors.HEADER_LENGTH: str(answer.json_bytes)}
    return Response(answer.body, media_type="application/octet-stream", headers=length)
