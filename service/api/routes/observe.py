"""New observations, and distilling again to take them in."""

import asyncio

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from distill import limits
from distill.errors import TooLarge
from service.api import bodies, openapi
from service.api.context import Context
from service.api.routes.jobs import NO_WORKER, accepted, present
from service.api.routing import ModelName, new_router, read_json
from service.api.schemas import JobAnswer, ObserveAnswer, ObserveRequest, RedistillRequest

router = new_router("observations")

# Only a model with a shared kernel can take more, and it can take them in several calls.
_MOST_VALUES = limits.PENDING_OBSERVATIONS * (limits.INPUTS + 2 * limits.SEPARATE_OUTPUTS)


@router.post(
    "/observe",
    openapi_extra=openapi.json_body(
        ObserveRequest, keyed=True, measured={**openapi.POINTS_EXAMPLE, "y": [0.18, 0.77]}
    ),
)
async def observe(request: Request) -> ObserveAnswer:
    """Serve a new version that has seen these measurements. It is stored before the answer."""
    context = Context.of(request)
    asked, content = await read_json(request, ObserveRequest, _count_first)
    key = bodies.idempotency_key(request, "observe", content)
    # The database orders observers. This only keeps those of one process from taking a thread each.
    async with context.observing.setdefault(asked.model, asyncio.Lock()):
        near = (await context.registry.get(asked.model)).loaded
        observed = await run_in_threadpool(
            context.catalog.observe,
            near,
            asked.x,
            asked.y,
            asked.noise_variance,
            asked.base_version,
            key,
        )
        context.registry.changed(observed.head, observed.loaded)
    row = observed.row
    job = observed.redistillation and await present(context, observed.redistillation)
    return ObserveAnswer(
        model=row.model,
        version=row.version,
        observations_since_fit=row.observations_since_fit,
        stale=row.stale,
        redistillation=job,
        warnings=_drift_warnings(job) if job else [],
    )


@router.post(
    "/models/{name}/redistill",
    status_code=202,
    openapi_extra=openapi.json_body(RedistillRequest, keyed=True, refit={"refit": True}),
)
async def redistill(request: Request, response: Response, name: ModelName) -> JobAnswer:
    """Queue a warm distillation of the serving version, with all that it has observed."""
    context = Context.of(request)
    asked, content = await read_json(request, RedistillRequest)
    options = asked.options.model_dump(mode="json", exclude_unset=True) if asked.options else {}
    model = (await context.registry.get(name)).loaded.model
    # Raises what the job would.
    model.require_redistillable(asked.refit, options | {"method": "fkl"})
    job = await run_in_threadpool(
        context.catalog.request_redistillation,
        name,
        refit=asked.refit,
        options=options,
        key=bodies.idempotency_key(request, "redistill", content),
    )
    return await accepted(request, job, response)


def _count_first(pieces: list[bytes]) -> None:
    """Refuse a huge body unparsed. A name or a level may have a comma too, so it allows twice."""
    if sum(piece.count(b",") for piece in pieces) > 2 * _MOST_VALUES:
        raise TooLarge(
            f"the body holds more than {_MOST_VALUES:,} values, which is the limit. Send fewer "
            "observations at a time, or distil them as a dataset",
            code="too_many_observations",
        )


def _drift_warnings(job: JobAnswer) -> list[str]:
    drifting = "answers may drift from the teacher's until the model is distilled again"
    if NO_WORKER in job.warnings:
        return [f"{drifting}: {NO_WORKER}"]
    if job.state in ("failed", "cancelled"):
        return [
            f"{drifting}, and job {job.id} did not do that ({job.error or 'it was cancelled'}). "
            f"It is tried again after more observations, or by POST /models/{job.name}/redistill"
        ]
    return []
