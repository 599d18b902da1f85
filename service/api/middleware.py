"""The outermost ASGI layer: it checks access, times each request, and paces large responses.

FastAPI's own middleware and routing take longer than a prediction does, so the prediction endpoints
are called directly from here. They are registered with FastAPI too, for the OpenAPI document and
for 405 responses.
"""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from fastapi import FastAPI
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from distill.errors import DistillError
from service.api import errors
from service.api.access import Access
from service.api.context import SCOPE_KEY, Context
from service.api.routes import inference, predict
from service.api.traffic import CHUNK_BYTES, Caller, Traffic

Endpoint: TypeAlias = Callable[[Request], Awaitable[Response]]

log = logging.getLogger(__name__)

_PREDICT: dict[str, Endpoint] = {"GET": predict.predict_from_query, "POST": predict.predict}
_INFER = re.compile(r"/v2/models/([^/]+)/infer")


class OuterMiddleware:
    def __init__(self, app: FastAPI, context: Context) -> None:
        self._app = app
        self._context = context
        self._access = Access(context.settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start = time.perf_counter()
        method = scope["method"]
        traffic = self._context.traffic
        # HEAD is routed as GET in a copy of the scope. The server's own scope still says HEAD, so
        # the server omits the body.
        scope = {**scope, SCOPE_KEY: self._context, "method": "GET" if method == "HEAD" else method}
        caller = Caller.of(scope)
        sender = _ResponseSender(send, caller, traffic)
        route = "none"  # This is the metrics' label for a request that reaches no route.
        try:
            route, response = await self._fast_path(Request(scope, receive))
            if response is None:
                prefix = self._context.settings.root_path
                scope.update(root_path=prefix, path=prefix + scope["path"])
            await (response or self._app)(scope, receive, sender.send)
        finally:
            traffic.free(caller)
            route = getattr(scope.get("route"), "path", route)
            self._context.metrics.count_request(method, route, sender.status, start)

    async def _fast_path(self, request: Request) -> tuple[str, Response | None]:
        """Check access, and answer a prediction without FastAPI.

        Returns the route's label for the metrics, and the response. The response is None if FastAPI
        is to handle the request.
        """
        path, method = request.scope["path"], request.scope["method"]
        route = "none"
        try:
            self._access.check(path, dict(request.scope["headers"]))
            if path == "/predict" and method in _PREDICT:
                route = path
                return route, await _PREDICT[method](request)
            if method == "POST" and (matched := _INFER.fullmatch(path)):
                route = inference.INFER_ROUTE
                return route, await inference.model_infer(request, matched[1])
        except Exception as error:
            if not isinstance(error, DistillError | ClientDisconnect):
                log.exception("%s %s failed", method, route)
            return route, await errors.handle(request, error)
        return route, None


class _ResponseSender:
    """Sends one response, and records its status.

    A large body is sent in chunks, between which the event loop serves other requests.
    """

    def __init__(self, send: Send, caller: Caller, traffic: Traffic) -> None:
        self._send = send
        self._caller = caller
        self._traffic = traffic
        self.status = 500

    async def send(self, message: Message) -> None:
        self.status = message.get("status", self.status)
        try:
            await self._send_in_chunks(message)
        except RuntimeError:
            # When a connection closes, Uvicorn notifies only the last of its pipelined requests.
            # Sending for an earlier one then raises.
            if not self._caller.gone:
                raise

    async def _send_in_chunks(self, message: Message) -> None:
        body = message.get("body", b"")
        caller = self._caller
        if len(body) <= CHUNK_BYTES:
            await self._send(message)
            return
        self._traffic.free(caller)
        self._traffic.answers.take(caller, len(body))
        for start in range(0, len(body), CHUNK_BYTES):
            if caller.gone:
                return
            chunk = body[start : start + CHUNK_BYTES]
            await self._send({**message, "body": chunk, "more_body": True})
            caller.bytes_moved += len(chunk)
            await asyncio.sleep(0)
        await self._send({**message, "body": b""})
