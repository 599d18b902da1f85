"""The routes of a campaign: its stored goal, its trials and its best rows."""

import asyncio
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import anyio
import sqlalchemy as sa
from fastapi import Path
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from distill.errors import prefix_errors
from distill.hosting import Goal, HostedModel
from service.api import answering, bodies, openapi
from service.api.cancellation import cancel_if_abandoned
from service.api.context import Context
from service.api.routing import ModelName, new_router, read_json
from service.api.schemas import BestAnswer, NewTrialsAnswer, TrialsAnswer
from service.documents import parse_object, to_json
from service.errors import NotFound
from service.jobs import trials
from service.jobs.trials import Snapshot
from service.processes.helpers import NOTICE_SECONDS
from service.serving.requests import BestRequest, TrialsRequest
from service.storage import campaigns, models
from service.storage.campaigns import LARGEST_ID
from service.storage.idempotency import Key

router = new_router("campaigns")

TrialInPath = Annotated[int, Path(ge=0, le=LARGEST_ID, openapi_examples={"1": {"value": 1}})]
_GOAL = {"description": "The goal, as it was given.", "model": Goal}


@router.put(
    "/models/{name}/goal",
    responses={200: _GOAL},
    openapi_extra=openapi.json_body(Goal, least={"minimize": "sag"}),
)
async def store_goal(request: Request, name: ModelName) -> dict[str, Any]:
    """Store what the model's trials are to optimise, in place of any earlier goal."""
    context = Context.of(request)
    goal, content = await read_json(request, Goal, bodies.require_small)
    _, model = await current_campaign(context, name)
    await context.limiters.in_thread(partial(model.require_goal, goal))
    given = parse_object(content)
    await run_in_threadpool(trials.set_goal, context.catalog.database, name, given)
    return given


@router.get("/models/{name}/goal", responses={200: _GOAL})
async def read_goal(request: Request, name: ModelName) -> dict[str, Any]:
    """Return the stored goal."""
    return await Context.of(request).query(_stored_goal, name)


@router.post(
    "/models/{name}/trials",
    response_model=NewTrialsAnswer,
    openapi_extra=openapi.json_body(TrialsRequest, idempotent=True, batch={"count": 2}),
)
async def open_trials(request: Request, name: ModelName) -> Response:
    """Suggest points for the stored goal, with every open trial as pending, and store them."""
    return await search_and_open(request, name, for_people=False)


async def search_and_open(request: Request, name: str, *, for_people: bool) -> Response:
    """Open the trials that `request` asks for. `for_people` rounds their points first."""
    context = Context.of(request)
    chunks = await bodies.read(request)
    key = await run_in_threadpool(bodies.idempotency_key, request, "trials", chunks)
    began = (await context.query(trials.read_snapshot, name)).campaign.read_at
    # Two searches for one model would find the same points, so those of one process take turns.
    async with cancel_if_abandoned(request), context.searching.setdefault(name, asyncio.Lock()):
        try_to_open = partial(_try_to_open, context, name, chunks, began, key, for_people)
        if (answer := await try_to_open()) is None:
            try:
                while (answer := await try_to_open()) is None:
                    await asyncio.sleep(NOTICE_SECONDS)
            finally:
                with anyio.CancelScope(shield=True):
                    await run_in_threadpool(trials.end_turn, context.catalog.database, name, began)
    return Response(answer, media_type="application/json")


@router.get("/models/{name}/trials", response_model=TrialsAnswer)
async def list_trials(request: Request, name: ModelName) -> Response:
    """List the open trials, oldest first."""
    context = Context.of(request)
    snapshot, _ = await current_campaign(context, name)
    listed = trials.listed(snapshot.trials)
    return Response(to_json(listed), media_type="application/json")


@router.delete("/models/{name}/trials/{id}", status_code=204)
async def abandon_trial(request: Request, name: ModelName, id: TrialInPath) -> None:
    """Close a trial that will not be run. Its point may be suggested again."""
    await run_in_threadpool(trials.abandon, Context.of(request).catalog.database, name, id)


@router.post(
    "/best",
    response_model=BestAnswer,
    openapi_extra=openapi.json_body(BestRequest, stored={"model": "bracket"}),
)
async def best(request: Request) -> Response:
    """Return the id of the best measured row, or the ids of the Pareto front."""
    body, content = await read_json(request, BestRequest, bodies.require_small)
    stored = None
    if body.model_fields_set.isdisjoint(Goal.model_fields):
        stored = await Context.of(request).query(_stored_goal, body.model)
    return await answering.respond(request, "best", [content], stored=stored)


def _stored_goal(connection: sa.Connection, name: str) -> dict[str, Any]:
    models.find(connection, name)
    if (goal := campaigns.find(connection, name).goal) is None:
        raise NotFound(
            f"goal: {name!r} has none; store one with PUT /models/{name}/goal", code="no_goal"
        )
    return goal


async def _try_to_open(
    context: Context,
    name: str,
    chunks: list[bytes],
    began: float,
    key: Key | None,
    for_people: bool,
) -> bytes | None:
    """Search once and store the points. Return the answer, or None if it has to be tried again."""
    snapshot, model = await current_campaign(context, name)
    # The key is read last, so that a repeat never searches with its own trials as pending.
    if key and (earlier := await context.query(trials.earlier_answer, key)):
        return earlier
    if trials.must_wait(snapshot.campaign, began):
        return None
    if (goal := snapshot.campaign.goal) is not None:
        with prefix_errors(f"the stored goal does not fit version {snapshot.serving.version}"):
            await context.limiters.in_thread(partial(model.require_goal, Goal.parse(goal, "")))
    details = {"name": name, "version": snapshot.serving.version, "goal": goal}
    details |= {"pending": list(snapshot.trials.values()), "for_people": for_people}
    try:
        answer = await context.dispatcher.answer("trials", list(chunks), details, nullcontext)
    except NotFound:  # The version has been deleted since the snapshot.
        return None
    found = parse_object(answer.body)
    return await run_in_threadpool(
        trials.open_trials,
        context.catalog.database,
        snapshot,
        found["x"],
        found["warnings"],
        began=began,
        key=key,
    )


async def current_campaign(context: Context, name: str) -> tuple[Snapshot, HostedModel]:
    """Read the campaign, and load the version that served then.

    The registry's own idea of the serving version could lack another replica's last observation.
    The trials of a version with other inputs or levels are left out.
    """
    while True:
        snapshot = await context.query(trials.read_snapshot, name)
        with suppress(NotFound):  # The version has been replaced and deleted since.
            model = (await context.registry.get(name, snapshot.serving.version)).loaded.model
            usable = await context.limiters.in_thread(partial(model.among_inputs, snapshot.trials))
            return replace(snapshot, trials=usable), model
