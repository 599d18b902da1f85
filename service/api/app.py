"""Builds the ASGI application from the routers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial
from importlib.metadata import version

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from service.api import errors, openapi
from service.api.context import Context
from service.api.middleware import OuterMiddleware
from service.api.routes import (
    campaigns,
    distillation,
    inference,
    jobs,
    models,
    observe,
    page,
    page_loop,
    predict,
    probes,
)

_ROUTE_MODULES = (
    distillation,
    predict,
    campaigns,
    observe,
    jobs,
    models,
    inference,
    probes,
    page,
    page_loop,
)


def create_app(context: Context) -> ASGIApp:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        loops = (context.registry.poll_forever(), context.traffic.monitor())
        tasks = [asyncio.create_task(loop) for loop in loops]
        yield
        for task in tasks:
            task.cancel()

    app = FastAPI(
        title="gp-distill",
        version=version("gp-distill"),
        summary="Distil a Gaussian process into a neural linear model, and serve it.",
        redoc_url=None,
        swagger_ui_oauth2_redirect_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
        exception_handlers=dict.fromkeys(errors.HANDLED, errors.handle),
    )
    routes = [*app.routes, *(route for module in _ROUTE_MODULES for route in module.router.routes)]
    unmatched = partial(_handle_unmatched, [route for route in routes if isinstance(route, Route)])
    for status in (404, 405):
        app.add_exception_handler(status, unmatched)
    for module in _ROUTE_MODULES:
        app.include_router(module.router)
    with_token = context.settings.token is not None
    app.openapi = cache(partial(openapi.document, app, with_token=with_token))  # type: ignore[method-assign]
    return OuterMiddleware(app, context)


async def _handle_unmatched(routes: list[Route], request: Request, error: Exception) -> Response:
    """Answer a request that matched no route with 405, a redirect or 404.

    Starlette's own `Allow` header lists the methods of only one route of a path, and its redirect
    for a trailing slash would reveal the service's address behind a proxy.
    """

    def methods(path: str) -> set[str]:
        found = {m for route in routes if route.path_regex.match(path) for m in route.methods or ()}
        return found | {"HEAD"} if "GET" in found else found

    prefix = request.scope["root_path"]
    path = request.scope["path"].removeprefix(prefix)
    if allowed := methods(path):
        error = HTTPException(405, headers={"Allow": ", ".join(sorted(allowed))})
    elif methods(path.rstrip("/")):
        target = prefix + request.scope["raw_path"].decode().rstrip("/")
        query = request.scope["query_string"].decode("latin-1")
        return RedirectResponse(f"{target}?{query}" if query else target)
    return await errors.handle(request, error)
