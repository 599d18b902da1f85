"""The routes that add observations to a model, and that distil it again."""

import asyncio
from functools import partial
from itertools import chain
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from distill import limits
from distill.errors import InvalidInput, TooLarge
from distill.hosting import TRIAL_COLUMN
from service.api import bodies, openapi
from service.api.cancellation import cancel_if_abandoned
from service.api.context import Context
from service.api.routes.jobs import NO_WORKER, describe_job, describe_queued_job
from service.api.routing import ModelName, new_router, read_json
from service.api.schemas import (
    JobAnswer,
    ObserveAnswer,
    ObserveForm,
    ObserveRequest,
    RedistillRequest,
)
from service.documents import parse_object
from service.storage import blobs
from service.storage.idempotency import Key

router = new_router("observations")

# A body may hold this many values. Only a model with a shared kernel can use more, and it can be
# sent them in several requests.
_MAX_VALUES = limits.PENDING_OBSERVATIONS * (limits.INPUTS + 2 * limits.SEPARATE_OUTPUTS)


def _openapi_extra() -> dict[str, Any]:
    example = {**openapi.POINTS_EXAMPLE, "y": [0.18, 0.77]}
    extra = openapi.json_body(ObserveRequest, idempotent=True, measured=example)
    return openapi.or_form(extra, ObserveForm)


@router.post("/observe", openapi_extra=_openapi_extra())
async def observe(request: Request) -> ObserveAnswer:
    """Condition a model on new measurements, and serve the result as a new version.

    The version is stored before the response is sent. The measurements come as JSON, or as a form
    whose `file` is a table with the model's input and output names as its columns. `trials` are
    closed in the same transaction.
    """
    context = Context.of(request)
    table_warnings: list[str] = []
    is_sheet_of_trials = False
    if bodies.is_form(request):
        body, key, table_warnings, is_sheet_of_trials = await read_table(request)
    else:
        body, content = await read_json(request, ObserveRequest, _require_few_values)
        key = bodies.idempotency_key(request, "observe", [content])
    # The database already serialises observations of one model. This lock only keeps the waiting
    # requests of one process from taking a thread each.
    async with context.observing.setdefault(body.model, asyncio.Lock()):
        serving = (await context.registry.get(body.model)).loaded
        observed = await run_in_threadpool(
            context.catalog.observe,
            serving,
            body.x,
            body.y,
            body.noise_variance,
            body.base_version,
            key,
            failed=body.failed,
            repeats=body.repeats,
            trials=body.trials,
            # A sheet of trials is filled in over time, and sent again each time.
            skip_observed_trials=is_sheet_of_trials,
        )
        context.registry.changed(observed.head, observed.loaded)
    row, receipt = observed.row, observed.receipt
    job = observed.redistillation and await describe_job(context, observed.redistillation)
    warnings = [*table_warnings, *receipt["warnings"]]
    if job:
        warnings += _drift_warnings(job, row.stale)
    return ObserveAnswer(
        model=row.model,
        version=row.version,
        observations_since_fit=row.observations_since_fit,
        stale=row.stale,
        ids=receipt["ids"],
        skipped=receipt["skipped"],
        surprise=receipt["surprise"],
        redistillation=job,
        warnings=warnings,
    )


@router.post(
    "/models/{name}/redistill",
    status_code=202,
    openapi_extra=openapi.json_body(RedistillRequest, idempotent=True, refit={"refit": True}),
)
async def redistill(request: Request, response: Response, name: ModelName) -> JobAnswer:
    """Queue a job that distils the serving version again, with all that it has observed."""
    context = Context.of(request)
    body, content = await read_json(request, RedistillRequest)
    options = body.options.model_dump(mode="json", exclude_unset=True) if body.options else {}
    model = (await context.registry.get(name)).loaded.model
    arguments: dict[str, Any] = {"refit": body.refit, "bounds": body.bounds}
    arguments |= {"forget": body.forget or (), "confirm": body.confirm or ()}
    arguments |= {"log": body.log, "relations": body.relations}
    check = partial(model.require_redistillable, **arguments, options=options | {"method": "fkl"})
    await context.limiters.in_thread(check)  # A request that the job would fail on is refused here.
    key = bodies.idempotency_key(request, "redistill", [content])
    job = await run_in_threadpool(
        context.catalog.request_redistillation, name, key, **arguments, options=options
    )
    return await describe_queued_job(request, job, response)


async def read_table(request: Request) -> tuple[ObserveRequest, Key | None, list[str], bool]:
    """Have a helper process parse the table in a form.

    Returns the equivalent JSON request, the idempotency key, the warnings about the table, and
    whether its own column names the trials.
    """
    context = Context.of(request)
    async with bodies.upload(request) as upload:
        assert upload.form is not None
        form = ObserveForm.parse(bodies.given_fields(upload.form, ObserveForm.REPEATABLE), "")
        key = await run_in_threadpool(bodies.idempotency_key, request, "observe", upload)
        model = (await context.registry.get(form.model)).loaded.model
        file = await context.limiters.in_thread(model.to_bytes)
        common = form.model_dump(include={"model", "repeats", "base_version", "trials"})
        choices = form.model_dump(exclude=set(common))
        arguments = {"model_bytes": len(file), "filename": upload.filename, "choices": choices}
        content = chain([file], blobs.pieces(upload.file))
        async with cancel_if_abandoned(request):
            _, answer = await context.helpers.ask_any(
                "results", arguments, content, context.limiters.large_uploads
            )
    parsed = parse_object(answer)
    warnings = parsed.pop("warnings")
    if (in_column := _trials_in(parsed.pop("trials"), upload.filename)) and form.trials:
        raise InvalidInput(f"trials: the table has a column {TRIAL_COLUMN!r}, so leave this out")
    fields = common | parsed | {"trials": in_column or form.trials}
    return ObserveRequest.parse(fields, ""), key, warnings, bool(in_column)


def _trials_in(column: list[float | None] | None, filename: str) -> list[float]:
    """Return the ids in a table's column of trials, which must be in every row or in none."""
    ids = [int(cell) if cell.is_integer() else cell for cell in column or () if cell is not None]
    if ids and len(ids) < len(column or ()):
        raise InvalidInput(
            f"{filename}: only {len(ids):,} of the rows with results have an id under "
            f"{TRIAL_COLUMN!r}. Fill it in, or observe the other rows as a table of their own"
        )
    return ids


def _require_few_values(chunks: list[bytes]) -> None:
    """Refuse a body with too many values before it is parsed, by counting its commas.

    A name or a level may contain a comma too, so twice the limit is allowed.
    """
    if sum(chunk.count(b",") for chunk in chunks) > 2 * _MAX_VALUES:
        raise TooLarge(
            f"the body holds more than {_MAX_VALUES:,} values, which is the limit. Send fewer "
            "observations at a time, or distil them as a dataset",
            code="too_many_observations",
        )


def _drift_warnings(job: JobAnswer, stale: bool) -> list[str]:
    """Return a warning if `job`, which should distil the model again, is not going to."""
    if stale:
        risk = "answers may drift from the teacher's until the model is distilled again"
    else:
        risk = "the kernel may not suit the new rows until the model is refitted"
    if NO_WORKER in job.warnings:
        return [f"{risk}: {NO_WORKER}"]
    if job.state in ("failed", "cancelled"):
        return [
            f"{risk}, and job {job.id} did not do that ({job.error or 'it was cancelled'}). "
            f"It is tried again after more observations, or by POST /models/{job.name}/redistill"
        ]
    return []
