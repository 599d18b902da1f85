"""Liveness, readiness and metrics."""

import asyncio

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from service.api.context import Context
from service.api.routing import new_router
from service.api.schemas import Health, Readiness
from service.errors import Unavailable
from service.storage import workers

router = new_router("operations")

_READY_SECONDS = 4


@router.get("/health")
@router.get("/v2/health/live")
async def health() -> Health:
    """The process answers, whatever the database does."""
    return Health()


@router.get("/ready")
@router.get("/v2/health/ready")
async def ready(request: Request) -> Readiness:
    """The database answers too."""
    counting = asyncio.ensure_future(Context.of(request).query(workers.count_alive))
    if not (await asyncio.wait([counting], timeout=_READY_SECONDS))[0]:
        counting.cancel()
        raise Unavailable(f"the database has not answered in {_READY_SECONDS} s")
    return Readiness(workers=counting.result())


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """For Prometheus."""
    text = await run_in_threadpool(generate_latest, Context.of(request).metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_LATEST)
