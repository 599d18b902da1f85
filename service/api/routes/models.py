"""Describing, choosing, deleting, downloading and uploading versions."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Annotated

import anyio
import sqlalchemy as sa
from fastapi import Query
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from distill.errors import InvalidInput
from distill.hosting import GraphName, HostedModel, Levels, Precision, brief
from service.api import bodies, openapi
from service.api.context import Context
from service.api.routing import (
    PAGE_ROWS,
    Limit,
    ModelName,
    NewModelName,
    VersionInPath,
    VersionInQuery,
    location,
    new_router,
    read_json,
)
from service.api.schemas import (
    ModelAnswer,
    ModelPage,
    RowsAnswer,
    ServingRequest,
    VersionAnswer,
    VersionPage,
)
from service.documents import to_json
from service.errors import NotFound
from service.jobs.submission import REPLACE, Name
from service.storage import models, versions
from service.storage.models import Head
from service.storage.versions import Version

router = new_router("models")


@router.get("/models")
async def list_models(
    request: Request, limit: Limit = PAGE_ROWS, after: Name | None = None
) -> ModelPage:
    """Models, by name."""

    def read(connection: sa.Connection) -> ModelPage:
        heads = models.page(connection, after=after, limit=limit + 1)
        listed = []
        for head in heads[:limit]:
            try:
                listed.append(_describe(connection, head))
            except NotFound:  # It was deleted in the meantime.
                continue
        return ModelPage(models=listed, next=heads[limit - 1].name if len(heads) > limit else None)

    return await Context.of(request).query(read)


@router.get("/models/{name}")
async def read_model(
    request: Request, name: ModelName, version: VersionInQuery = None
) -> ModelAnswer:
    """A model's inputs, outputs, bounds, fidelity and versions."""
    return await Context.of(request).query(
        lambda connection: _describe(connection, models.find(connection, name), version)
    )


@router.get("/models/{name}/versions")
async def list_versions(
    request: Request, name: ModelName, limit: Limit = PAGE_ROWS, after: VersionInQuery = None
) -> VersionPage:
    """Where each version came from, newest first."""
    context = Context.of(request)
    await context.query(models.find, name)
    found = await context.query(versions.page, name, after=after, limit=limit + 1)
    listed = [VersionAnswer.model_validate(row) for row in found[:limit]]
    return VersionPage(versions=listed, next=listed[-1].version if len(found) > limit else None)


@router.get("/models/{name}/rows", response_model=RowsAnswer)
async def list_rows(request: Request, name: ModelName, version: VersionInQuery = None) -> Response:
    """Every row that the model keeps, with the id by which it can be forgotten."""
    context = Context.of(request)
    loaded = (await context.registry.get(name, version)).loaded

    def listed() -> bytes:
        return to_json({"model": name, "version": loaded.row.version, **loaded.model.rows()})

    return Response(await context.lanes.in_thread(listed), media_type="application/json")


@router.put(
    "/models/{name}/serving", openapi_extra=openapi.json_body(ServingRequest, back={"version": 1})
)
async def serve_version(request: Request, name: ModelName) -> ModelAnswer:
    """Roll back or forward. A re-distillation under way is cancelled, so it cannot undo this."""
    context = Context.of(request)
    asked, _ = await read_json(request, ServingRequest)
    await context.registry.get(name, asked.version)  # One that cannot be loaded must not serve.
    head = await run_in_threadpool(context.catalog.serve, name, asked.version)
    context.registry.changed(head)
    return await context.query(_describe, head)


@router.get("/models/{name}/onnx", response_class=Response, responses={200: openapi.FILE})
async def download_onnx(
    request: Request,
    name: ModelName,
    graph: GraphName = "predict",
    precision: Precision = "float32",
    dtype: Precision = "float64",
    levels: Levels | None = None,
    version: VersionInQuery = None,
) -> Response:
    """One self-contained ONNX file, observations included.

    Levels that are all numbers go by value, unless `levels` is `index`.
    """
    context = Context.of(request)
    loaded = (await context.registry.get(name, version)).loaded
    export = partial(loaded.model.onnx_file, graph, precision, dtype, levels)
    content, warnings = await context.lanes.in_thread(export)
    return attachment(content, loaded.row, f"{graph}.onnx", warnings)


@router.get("/models/{name}/c", response_class=Response, responses={200: openapi.FILE})
async def download_c(
    request: Request,
    name: ModelName,
    precision: Precision = "float32",
    levels: Levels | None = None,
    version: VersionInQuery = None,
) -> Response:
    """One C99 file, observations included. Its functions start with the model's name."""
    context = Context.of(request)
    loaded = (await context.registry.get(name, version)).loaded
    export = partial(loaded.model.c_file, name, precision, levels)
    content, warnings = await context.lanes.in_thread(export)
    return attachment(content, loaded.row, "c", warnings)


@router.get("/models/{name}/file", response_class=Response, responses={200: openapi.FILE})
async def download_file(
    request: Request, name: ModelName, version: VersionInQuery = None
) -> Response:
    """The file that `distill.load` opens."""
    context = Context.of(request)
    loaded = (await context.registry.get(name, version)).loaded
    return attachment(await context.lanes.in_thread(loaded.model.to_bytes), loaded.row, "distill")


@router.post(
    "/models/{name}/file",
    status_code=201,
    openapi_extra={"requestBody": {**openapi.FILE, "required": True}},
)
async def upload_file(
    request: Request,
    response: Response,
    name: NewModelName,
    activate: Annotated[bool, Query(description="Whether the new version is to serve.")] = True,
    replace: Annotated[bool, Query(description=REPLACE)] = False,
) -> ModelAnswer:
    """Add a model file as a new version. It is the whole body, or the `file` of a form."""
    context = Context.of(request)
    async with bodies.upload(request) as upload:
        if upload.form is not None and (others := list(bodies.text_fields(upload.form))):
            raise InvalidInput(f"unknown field {brief(others[0])}; the form takes only `file`")

        def store() -> tuple[Head, Version]:
            model = HostedModel.from_upload(upload.read())
            return context.catalog.upload(name, model, activate=activate, replace=replace)

        head, row = await anyio.to_thread.run_sync(store, limiter=context.lanes.large_uploads)
    context.registry.changed(head)
    response.headers["Location"] = location(request, f"/models/{name}?version={row.version}")
    return await context.query(_describe, head, row.version)


@router.delete("/models/{name}/versions/{version}", status_code=204)
async def delete_version(request: Request, name: ModelName, version: VersionInPath) -> None:
    """Delete a version that is not serving. Later versions keep its observations."""
    context = Context.of(request)
    context.registry.changed(await run_in_threadpool(context.catalog.delete_version, name, version))


@router.delete("/models/{name}", status_code=204)
async def delete_model(request: Request, name: ModelName) -> None:
    """Erase every version and the jobs' data, and cancel those jobs. No number is used again."""
    context = Context.of(request)
    if head := await run_in_threadpool(context.catalog.delete_model, name):
        context.registry.changed(head)


def _describe(connection: sa.Connection, head: Head, version: int | None = None) -> ModelAnswer:
    numbers = versions.numbers(connection, head.name)
    chosen = version or head.serving
    row = versions.find(connection, head, chosen or max(numbers, default=head.last_version))
    named = {"name": head.name, "version": chosen, "serving": head.serving, "versions": numbers}
    return ModelAnswer.model_validate(versions.describe(connection, row) | named)


def attachment(
    content: bytes, row: Version, extension: str, warnings: Sequence[str] = ()
) -> Response:
    headers = {
        # A stored name has no character that means anything in a header or a path.
        "Content-Disposition": f'attachment; filename="{row.model}-v{row.version}.{extension}"',
        "Model-Version": str(row.version),
    }
    if warnings:
        headers["Model-Warnings"] = json.dumps(warnings)  # ASCII, unlike orjson's.
    return Response(content, media_type=openapi.OCTETS, headers=headers)
