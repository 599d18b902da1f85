"""From a request for predictions or draws to its response."""

from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from service.api.context import Context
from service.api.waiting import attended
from service.serving import tensors


async def respond(request: Request, kind: str, pieces: list[bytes], **details: Any) -> Response:
    """Answer the call of this `kind` whose bytes are `pieces`."""
    context = Context.of(request)
    answer = await context.dispatcher.answer(kind, pieces, details, partial(attended, request))
    context.metrics.count_points(answer.points, answer.outside)
    if answer.json_bytes is None:
        return Response(answer.body, media_type="application/json")
    length = {tensors.HEADER_LENGTH: str(answer.json_bytes)}
    return Response(answer.body, media_type="application/octet-stream", headers=length)
