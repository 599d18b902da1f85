"""The routes that only the page's cards for the loop call. They may change in any release."""

import io
from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from typing import Any

from fastapi import APIRouter
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from distill.errors import InvalidInput
from service import sheets
from service.api import answering, bodies
from service.api.context import Context
from service.api.routes.campaigns import current_campaign, search_and_open
from service.api.routes.jobs import describe_job
from service.api.routes.models import attachment
from service.api.routes.observe import read_table
from service.api.routing import ModelName, StrictRoute, VersionInQuery
from service.documents import to_json
from service.jobs import forgetting, redistilling, trials
from service.jobs.observing import Results
from service.sheets import DecimalMark, Sheet
from service.storage.versions import Version

router = APIRouter(route_class=StrictRoute, include_in_schema=False)


@router.get("/page/models/{name}/campaign")
async def read_campaign(request: Request, name: ModelName) -> Response:
    """Return the goal, the open trials, the bounds of a search, and the latest re-distillation."""
    context = Context.of(request)
    snapshot, model = await current_campaign(context, name)
    job = await context.query(redistilling.latest, name)
    return _json(
        **trials.listed(snapshot.trials),
        serving=snapshot.serving.version,
        goal=snapshot.campaign.goal,
        searched=await context.limiters.in_thread(lambda: model.search_bounds),
        job=job and (await describe_job(context, job)).model_dump(mode="json"),
    )


@router.post("/page/models/{name}/trials")
async def open_trials(request: Request, name: ModelName) -> Response:
    """Do what POST /models/{name}/trials does, with points that a person can set."""
    return await search_and_open(request, name, for_people=True)


@router.get("/page/models/{name}/forecast")
async def forecast_trials(request: Request, name: ModelName) -> Response:
    """Return the ids of the open trials, with their predictions and their feasibility."""
    snapshot, _ = await current_campaign(Context.of(request), name)
    if not snapshot.trials:
        return _json(ids=[])
    details = {"name": name, "version": snapshot.serving.version, "goal": snapshot.campaign.goal}
    return await answering.respond(
        request, "forecast", [], **details, **trials.listed(snapshot.trials)
    )


@router.get("/page/models/{name}/trials.csv")
async def download_trials(request: Request, name: ModelName, decimal: DecimalMark) -> Response:
    snapshot, model = await current_campaign(Context.of(request), name)
    sheet = partial(sheets.of_trials, model, snapshot.trials)
    return await _download(request, sheet, decimal, snapshot.serving, "trials.csv")


@router.get("/page/models/{name}/rows.csv")
async def download_rows(
    request: Request, name: ModelName, decimal: DecimalMark, version: VersionInQuery = None
) -> Response:
    loaded = (await Context.of(request).registry.get(name, version)).loaded
    model = loaded.model
    return await _download(
        request, lambda: sheets.of_rows(model, model.rows()), decimal, loaded.row, "rows.csv"
    )


@router.post("/page/results")
async def preview_results(request: Request) -> Response:
    """List the rows of a form that POST /observe would add to this `version`, and skip."""
    if not bodies.is_form(request):
        raise InvalidInput("body: expected a form with a `file`")
    context = Context.of(request)
    body, _, warnings, is_sheet_of_trials = await read_table(request)
    snapshot, _ = await current_campaign(context, body.model)
    base = (await context.registry.get(body.model, snapshot.serving.version)).loaded
    sent = Results(body.x, body.y, body.noise_variance, body.failed, body.repeats, body.trials)
    left, outcome = await run_in_threadpool(
        context.catalog.rehearse, base, sent, is_sheet_of_trials
    )
    noise = body.noise_variance or [[None] * len(y) for y in body.y]
    columns = zip_longest(body.x, body.y, noise, body.failed, body.trials)
    names = ("x", "y", "noise_variance", "failed", "trial")
    rows = [dict(zip(names, values, strict=True)) for values in columns]
    added = {}
    if outcome:
        model, new = outcome
        # The rows of observed trials were taken out before the others were counted.
        offered = [i for i, row in enumerate(rows) if row["trial"] not in left.skipped_trials]
        stored = zip(new.positions, model.as_observed(new.rows), new.rows.surprising, strict=True)
        added = {offered[k]: row | {"surprising": bool(flag)} for k, row, flag in stored}
    return _json(
        version=base.row.version,
        added=[rows[i] | row for i, row in added.items()],
        skipped=[row for i, row in enumerate(rows) if i not in added],
        warnings=warnings,
    )


@router.get("/page/models/{name}/forgotten")
async def list_forgotten(request: Request, name: ModelName) -> Response:
    """List the rows that the serving `version` has lately forgotten, and could observe again."""
    context = Context.of(request)
    snapshot, model = await current_campaign(context, name)
    latest = await context.query(forgetting.latest, snapshot.serving)
    later = await context.limiters.in_thread(model.stored_rows) if latest else {}
    listed = []
    for ids, before in latest:
        earlier = (await context.registry.get(name, before)).loaded.model
        rows = await context.limiters.in_thread(earlier.stored_rows)
        gone = {row_id: rows[row_id] for row_id in ids if row_id in rows}
        missing = forgetting.still_missing(gone, later, earlier.next_id)
        listed += [{"id": row_id, **row} for row_id, row in missing.items()]
    return _json(version=snapshot.serving.version, rows=listed)


async def _download(
    request: Request, sheet: Callable[[], Sheet], decimal: DecimalMark, row: Version, extension: str
) -> Response:
    def content() -> bytes:
        text = io.StringIO()
        sheets.write(text, *sheet(), decimal)
        return text.getvalue().encode("utf-8-sig")  # Excel needs the mark to read UTF-8.

    return attachment(await Context.of(request).limiters.in_thread(content), row, extension)


def _json(**fields: Any) -> Response:
    return Response(to_json(fields), media_type="application/json")
