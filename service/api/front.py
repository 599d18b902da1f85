"""What every request meets first: access, timing, and the pace at which its answer leaves.

FastAPI's middleware and routing take longer than a prediction does, so the routes that predict
are called from here. They are in its table too, for the OpenAPI document and for 405s.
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
from service.api.traffic import PIECE_BYTES, Caller, Traffic

Endpoint: TypeAlias = Callable[[Request], Awaitable[Response]]

log = logging.getLogger(__name__)

_PREDICT: dict[str, Endpoint] = {"GET": predict.predict_from_query, "POST": predict.predict}
_INFER = re.compile(r"/v2/models/([^/]+)/infer")


class Front:
    def __init__(self, app: FastAPI, context: Context) -> None:
        self._app, self._context = app, context
        self._access = Access(context.settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start, method, traffic = time.perf_counter(), scope["method"], self._context.traffic
        # On a copy, since the server leaves the body out if its own still says HEAD.
        scope = {**scope, SCOPE_KEY: self._context, "method": "GET" if method == "HEAD" else method}
        caller = Caller.of(scope)
        reply, route = _Reply(send, caller, traffic), "none"
        try:
            route, response = await self._directly(Request(scope, receive))
            if response is None:
                prefix = self._context.settings.root_path
                scope.update(root_path=prefix, path=prefix + scope["path"])
            await (response or self._app)(scope, receive, reply.send)
        finally:
            traffic.free(caller)
            route = getattr(scope.get("route"), "path", route)
            self._context.metrics.count_request(method, route, reply.status, start)

    async def _directly(self, request: Request) -> tuple[str, Response | None]:
        """The route and its answer, for a prediction or a caller that may not enter."""
        path, method, route = request.scope["path"], request.scope["method"], "none"
        try:
            self._access.check(path, dict(request.scope["headers"]))
            if path == "/predict" and method in _PREDICT:
                route = path
                return route, await _PREDICT[method](request)
            if method == "POST" and (named := _INFER.fullmatch(path)):
                route = inference.INFER_ROUTE
                return route, await inference.model_infer(request, named[1])
        except Exception as error:
            if not isinstance(error, DistillError | ClientDisconnect):
                log.exception("%s %s failed", method, route)
            return route, await errors.handle(request, error)
        return route, None


class _Reply:
    """Sends a large body in pieces, between which the event loop serves others."""

    def __init__(self, send: Send, caller: Caller, traffic: Traffic) -> None:
        self._send, self._caller, self._traffic = send, caller, traffic
        self.status = 500

    async def send(self, message: Message) -> None:
        self.status = message.get("status", self.status)
        try:
            await self._in_pieces(message)
        except RuntimeError:
            if not self._caller.gone:  # Of pipelined requests, Uvicorn tells only the last.
                raise

    async def _in_pieces(self, message: Message) -> None:
        body, caller = message.get("body", b""), self._caller
        if len(body) <= PIECE_BYTES:
            await self._send(message)
            return
        self._traffic.free(caller)
        self._traffic.answers.take(caller, len(body))
        for start in range(0, len(body), PIECE_BYTES):
            if caller.gone:
                return
            piece = body[start : start + PIECE_BYTES]
            await self._send({**message, "body": piece, "more_body": True})
            caller.moved += len(piece)
            await asyncio.sleep(0)
        await self._send({**message, "body": b""})
