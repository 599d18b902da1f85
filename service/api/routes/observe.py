"""New observations, and distilling again to take them in."""

import asyncio
from functools import partial
from itertools import chain
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from distill import limits
from distill.errors import TooLarge
from service.api import bodies, openapi
from service.api.context import Context
from service.api.routes.jobs import NO_WORKER, accepted, present
from service.api.routing import ModelName, new_router, read_json
from service.api.schemas import (
    JobAnswer,
    ObserveAnswer,
    ObserveForm,
    ObserveRequest,
    RedistillRequest,
)
from service.api.waiting import attended
from service.documents import parse_object
from service.storage import blobs
from service.storage.idempotency import Key

router = new_router("observations")

# Only a model with a shared kernel can take more, and it can take them in several calls.
_MOST_VALUES = limits.PENDING_OBSERVATIONS * (limits.INPUTS + 2 * limits.SEPARATE_OUTPUTS)


def _documentation() -> dict[str, Any]:
    example = {**openapi.POINTS_EXAMPLE, "y": [0.18, 0.77]}
    extra = openapi.json_body(ObserveRequest, keyed=True, measured=example)
    return openapi.or_form(extra, ObserveForm)


@router.post("/observe", openapi_extra=_documentation())
async def observe(request: Request) -> ObserveAnswer:
    """Serve a new version that has seen these measurements. It is stored before the answer.

    They come as JSON, or as a form whose `file` is a table with the model's names for its columns.
    """
    context, notes = Context.of(request), list[str]()
    if bodies.is_form(request):
        asked, key, notes = await _read_table(request)
    else:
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
            repeats=asked.repeats,
        )
        context.registry.changed(observed.head, observed.loaded)
    row, receipt = observed.row, observed.receipt
    job = observed.redistillation and await present(context, observed.redistillation)
    return ObserveAnswer(
        model=row.model,
        version=row.version,
        observations_since_fit=row.observations_since_fit,
        stale=row.stale,
        ids=receipt["ids"],
        skipped=receipt["skipped"],
        surprise=receipt["surprise"],
        redistillation=job,
        warnings=[*notes, *receipt["warnings"], *(_drift_warnings(job, row.stale) if job else [])],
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
    order: dict[str, Any] = {"refit": asked.refit, "bounds": asked.bounds}
    order |= {"forget": asked.forget or (), "confirm": asked.confirm or ()}
    check = partial(model.require_redistillable, **order, options=options | {"method": "fkl"})
    await context.lanes.in_thread(check)  # Raises what the job would.
    key = bodies.idempotency_key(request, "redistill", content)
    job = await run_in_threadpool(
        context.catalog.request_redistillation, name, key, **order, options=options
    )
    return await accepted(request, job, response)


async def _read_table(request: Request) -> tuple[ObserveRequest, Key | None, list[str]]:
    """Have a helper read the form's table. Gives the request, its key and the table's warnings."""
    context = Context.of(request)
    async with bodies.upload(request) as upload:
        assert upload.form is not None
        form = ObserveForm.parse(bodies.given_fields(upload.form, ObserveForm.REPEATABLE), "")
        key = await run_in_threadpool(bodies.idempotency_key, request, "observe", upload)
        model = (await context.registry.get(form.model)).loaded.model
        file = await context.lanes.in_thread(model.to_bytes)
        own = form.model_dump(include={"model", "repeats", "base_version"})
        choices = form.model_dump(exclude=set(own))
        order = {"model_bytes": len(file), "filename": upload.filename, "choices": choices}
        content = chain([file], blobs.pieces(upload.file))
        async with attended(request):
            lane = context.lanes.large_uploads
            read = parse_object((await context.helpers.ask_any("results", order, content, lane))[1])
    notes = read.pop("warnings")
    return ObserveRequest(**own, **read), key, notes


def _count_first(pieces: list[bytes]) -> None:
    """Refuse a huge body unparsed. A name or a level may have a comma too, so it allows twice."""
    if sum(piece.count(b",") for piece in pieces) > 2 * _MOST_VALUES:
        raise TooLarge(
            f"the body holds more than {_MOST_VALUES:,} values, which is the limit. Send fewer "
            "observations at a time, or distil them as a dataset",
            code="too_many_observations",
        )


def _drift_warnings(job: JobAnswer, stale: bool) -> list[str]:
    drifting = "answers may drift from the teacher's until the model is distilled again"
    if not stale:
        drifting = "the kernel may not suit the new rows until the model is refitted"
    if NO_WORKER in job.warnings:
        return [f"{drifting}: {NO_WORKER}"]
    if job.state in ("failed", "cancelled"):
        return [
            f"{drifting}, and job {job.id} did not do that ({job.error or 'it was cancelled'}). "
            f"It is tried again after more observations, or by POST /models/{job.name}/redistill"
        ]
    return []
