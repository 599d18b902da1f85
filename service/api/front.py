"""What every request meets first: access, timing, and a short cut for predictions.

FastAPI's middleware and routing take longer than a prediction does, so the routes that predict
are called from here. They are in its table too, for the OpenAPI document and for 405s.
"""

import logging
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from fastapi import FastAPI
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from distill.errors import DistillError
from service.api import dispatch, errors
from service.api.access import PROBES, Access
from service.api.calls import Answer
from service.api.context import Context
from service.api.routes import inference, predict

Endpoint: TypeAlias = Callable[[Request], Awaitable[Response]]

log = logging.getLogger(__name__)

_PREDICT: dict[str, Endpoint] = {"GET": predict.predict_from_query, "POST": predict.predict}
_INFER = re.compile(r"/v2/models/([^/]+)/infer")


class Front:
    def __init__(self, app: FastAPI, context: Context) -> None:
        self._app, self._context = app, context
        self._access = Access(context.settings)
        self.metrics = context.metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start, route, response = time.perf_counter(), "none", None
        path, method, scope["app"] = scope["path"], scope["method"], self._app
        try:
            self._access.check(path, dict(scope["headers"]))
            if path == "/predict" and method in _PREDICT:
                route = path
                response = await _PREDICT[method](Request(scope, receive))
            elif method == "POST" and not scope["query_string"] and (m := _INFER.fullmatch(path)):
                route = inference.INFER_ROUTE
                response = await inference.model_infer(Request(scope, receive), m[1])
        except Exception as error:
            if not isinstance(error, DistillError | ClientDisconnect):
                log.exception("%s %s failed", method, route)
            response = await errors.handle(Request(scope), error)
        if response is None:
            await self._route(scope, receive, send, start)
        else:
            await response(scope, receive, send)
            self.metrics.count_request(method, route, response.status_code, start)

    def at_once(
        self, headers: dict[bytes, bytes], kind: str, content: bytes, details: dict[str, Any]
    ) -> Answer | None:
        """The answer to a prediction, if it is no refusal and needs no waiting."""
        try:
            self._access.check("/predict", headers)
            return dispatch.at_once(self._context, kind, content, details)
        except Exception:
            return None  # The usual way meets it again, and reports it.

    async def _route(self, scope: Scope, receive: Receive, send: Send, start: float) -> None:
        status = 500
        if scope["method"] == "HEAD" and scope["path"] in PROBES:  # As some monitors ask.
            scope = {**scope, "method": "GET"}

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, watched)
        finally:
            route = getattr(scope.get("route"), "path", "none")
            self.metrics.count_request(scope["method"], route, status, start)
