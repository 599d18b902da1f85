"""The ASGI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial
from importlib.metadata import version

from fastapi import FastAPI
from starlette.types import ASGIApp

from service.api import errors, openapi
from service.api.context import Context
from service.api.front import Front
from service.api.routes import distillation, inference, jobs, models, observe, page, predict, probes


def create_app(context: Context) -> ASGIApp:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        polling = asyncio.create_task(context.registry.keep_fresh())
        yield
        polling.cancel()

    app = FastAPI(
        title="gp-distill",
        version=version("gp-distill"),
        summary="Distil a Gaussian process into a neural linear model, and serve it.",
        redoc_url=None,
        swagger_ui_oauth2_redirect_url=None,
        lifespan=lifespan,
        exception_handlers=dict.fromkeys(errors.HANDLED, errors.handle),
    )
    app.state.context = context
    for family in (distillation, predict, observe, jobs, models, inference, probes, page):
        app.include_router(family.router)
    with_token = context.settings.token is not None
    app.openapi = cache(partial(openapi.document, app, with_token=with_token))  # type: ignore[method-assign]
    return Front(app, context)
