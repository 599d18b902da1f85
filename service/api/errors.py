"""The one place where an exception becomes `{"error", "code"}` and a status."""

import logging
from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from distill.errors import DistillError, InvalidInput, TooLarge, TrainingFailed
from distill.hosting import brief, explain
from service import errors

log = logging.getLogger(__name__)

# A place in the queue takes a job's time to come free, while an outage may end at any moment.
_QUEUE_RETRY_SECONDS, _OUTAGE_RETRY_SECONDS = 10, 1

# The most specific first.
_ANSWERS: tuple[tuple[type[DistillError], int, dict[str, str]], ...] = (
    (errors.Malformed, 400, {}),
    (errors.Unauthorized, 401, {"WWW-Authenticate": "Bearer"}),
    (errors.Forbidden, 403, {}),
    (errors.NotFound, 404, {}),
    (errors.Conflict, 409, {}),
    (TooLarge, 413, {}),
    (InvalidInput, 422, {}),
    (TrainingFailed, 422, {}),  # A model whose numbers cannot be conditioned on.
    (errors.QueueFull, 429, {"Retry-After": str(_QUEUE_RETRY_SECONDS)}),
    (errors.Unavailable, 503, {"Retry-After": str(_OUTAGE_RETRY_SECONDS)}),
    (DistillError, 500, {}),
)


def refusal(error: DistillError) -> Response:
    status, headers = next(answer[1:] for answer in _ANSWERS if isinstance(error, answer[0]))
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        log.error("%s", error)
    return _response(str(error), error.code, status, headers)


async def handle(request: Request, error: Exception) -> Response:
    match error:
        case DistillError():
            return refusal(error)
        case RequestValidationError():
            # The first step of a location only says that it is in the query or the path.
            problems = [{**problem, "loc": problem["loc"][1:]} for problem in error.errors()]
            return refusal(InvalidInput(explain(problems)))
        case ClientDisconnect():
            return refusal(errors.Malformed("body: the connection closed before its end"))
        case HTTPException():
            status = HTTPStatus(error.status_code)
            route = brief(f"{request.method} {request.scope['path']}")
            message = f"{route}: {status.phrase.lower()}; /docs lists the routes"
            return _response(message, status.name.lower(), status, dict(error.headers or {}))
    return _response("the service failed; its log has the traceback", "internal_error", 500, {})


HANDLED = (DistillError, RequestValidationError, ClientDisconnect, HTTPException, Exception)


def _response(message: str, code: str, status: int, headers: dict[str, str]) -> Response:
    text = message.encode(errors="replace").decode()
    return JSONResponse({"error": text, "code": code}, status, headers)
