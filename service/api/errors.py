"""Turns every exception into a status and a body of the form `{"error", "code"}`."""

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

_QUEUE_RETRY_SECONDS = 10  # A place in the queue comes free only when a job ends.
_OUTAGE_RETRY_SECONDS = 1  # An outage may end at any moment.

# Each row has an exception, its status and its headers. The first match is used, so a subclass
# comes before its base.
_STATUSES: tuple[tuple[type[DistillError], int, dict[str, str]], ...] = (
    (errors.Malformed, 400, {}),
    (errors.Unauthorized, 401, {"WWW-Authenticate": "Bearer"}),
    (errors.Forbidden, 403, {}),
    (errors.NotFound, 404, {}),
    (errors.Conflict, 409, {}),
    (TooLarge, 413, {}),
    (InvalidInput, 422, {}),
    (TrainingFailed, 422, {}),  # Conditioning on observations can fail numerically.
    (errors.QueueFull, 429, {"Retry-After": str(_QUEUE_RETRY_SECONDS)}),
    (errors.Unavailable, 503, {"Retry-After": str(_OUTAGE_RETRY_SECONDS)}),
    (DistillError, 500, {}),
)


def _error_response(error: DistillError) -> Response:
    """Return the response for one of the project's own errors, and log it if it is a 5xx."""
    status, headers = next(
        (status, headers) for kind, status, headers in _STATUSES if isinstance(error, kind)
    )
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        log.error("%s", error)
    return _response(str(error), error.code, status, headers)


async def handle(request: Request, error: Exception) -> Response:
    """Return the response for any exception. An unexpected one is a 500 that reveals nothing."""
    match error:
        case DistillError():
            return _error_response(error)
        case RequestValidationError():
            # The first item of `loc` says only whether the field is in the query or the path.
            problems = [{**problem, "loc": problem["loc"][1:]} for problem in error.errors()]
            return _error_response(InvalidInput(explain(problems)))
        case ClientDisconnect():
            return _error_response(errors.Malformed("body: the connection closed before its end"))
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
