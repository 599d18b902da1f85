"""The routes for liveness, readiness and metrics."""

from contextlib import suppress

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from distill.hosting import runtime_name
from service.api.context import Context
from service.api.metrics import read_stored
from service.api.routing import new_router
from service.api.schemas import Health, Readiness
from service.errors import Unavailable
from service.storage import workers

router = new_router("operations")


@router.get("/health")
async def health() -> Health:
    """Report that the process is alive, whether or not its database answers."""
    return Health()


@router.get("/ready")
async def ready(request: Request) -> Readiness:
    """Report that the process can reach its database. The status is 503 if it cannot."""
    alive = await Context.of(request).probe(workers.count_alive)
    return Readiness(workers=alive, runtime=runtime_name())


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """Return the metrics in Prometheus's text format."""
    context = Context.of(request)
    stored = []
    with suppress(Unavailable):
        stored = await context.probe(read_stored)
    text = await context.limiters.in_thread(lambda: context.metrics.render(stored))
    return Response(text, media_type=CONTENT_TYPE_LATEST)
