"""The routes that describe, serve, delete, download and upload a model's versions."""

import json
from collections.abc import Sequence
from functools import partial
from inspect import Parameter, Signature
from typing import Annotated, Any

import anyio
import sqlalchemy as sa
from fastapi import Query
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from distill.errors import InvalidInput
from distill.hosting import EXPORTERS, Exporter, HostedModel, brief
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
from service.jobs.submission import BASE_VERSION, REPLACE, Name
from service.storage import models, versions
from service.storage.models import LARGEST_VERSION, Head
from service.storage.versions import Version

router = new_router("models")


@router.get("/models")
async def list_models(
    request: Request, limit: Limit = PAGE_ROWS, after: Name | None = None
) -> ModelPage:
    """List the models, sorted by name."""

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
    """Describe a model: its inputs, outputs, bounds, fidelity and versions."""
    return await Context.of(request).query(
        lambda connection: _describe(connection, models.find(connection, name), version)
    )


@router.get("/models/{name}/versions")
async def list_versions(
    request: Request, name: ModelName, limit: Limit = PAGE_ROWS, after: VersionInQuery = None
) -> VersionPage:
    """List a model's versions, newest first, each with its origin and its parent."""
    context = Context.of(request)
    await context.query(models.find, name)
    found = await context.query(versions.page, name, after=after, limit=limit + 1)
    listed = [VersionAnswer.model_validate(row) for row in found[:limit]]
    return VersionPage(versions=listed, next=listed[-1].version if len(found) > limit else None)


@router.get("/models/{name}/rows", response_model=RowsAnswer)
async def list_rows(request: Request, name: ModelName, version: VersionInQuery = None) -> Response:
    """List every row that the model keeps, with the id by which it can be forgotten."""
    context = Context.of(request)
    loaded = (await context.registry.get(name, version)).loaded

    def listed() -> bytes:
        return to_json({"model": name, "version": loaded.row.version, **loaded.model.rows()})

    return Response(await context.limiters.in_thread(listed), media_type="application/json")


@router.put(
    "/models/{name}/serving", openapi_extra=openapi.json_body(ServingRequest, back={"version": 1})
)
async def serve_version(request: Request, name: ModelName) -> ModelAnswer:
    """Serve another version. A running re-distillation is cancelled, so it cannot undo this."""
    context = Context.of(request)
    body, _ = await read_json(request, ServingRequest)
    # A version that cannot be loaded must not serve, so it is loaded first.
    await context.registry.get(name, body.version)
    head = await run_in_threadpool(context.catalog.serve, name, body.version)
    context.registry.changed(head)
    return await context.query(_describe, head)


def _add_export_route(exporter: Exporter) -> None:
    """Add the route that downloads one format. Its options are the route's query parameters."""
    fields = exporter.options.model_fields

    async def download(
        request: Request, name: str, version: int | None, **options: Any
    ) -> Response:
        context = Context.of(request)
        loaded = (await context.registry.get(name, version)).loaded
        if "name" in fields:
            options["name"] = name
        export = partial(loaded.model.exported, exporter.format, options)
        content, warnings = await context.limiters.in_thread(export)
        variant = f"{options[exporter.variant]}." if exporter.variant else ""
        return attachment(content, loaded.row, variant + exporter.format, warnings)

    # FastAPI reads a route's parameters from its signature.
    keyword = partial(Parameter, kind=Parameter.KEYWORD_ONLY)
    queries = [
        keyword(
            key,
            annotation=field.annotation,
            default=Query(field.default, description=field.description),
        )
        for key, field in fields.items()
        if key != "name"
    ]
    parameters = [keyword("request", annotation=Request), keyword("name", annotation=ModelName)]
    parameters += [*queries, keyword("version", annotation=VersionInQuery, default=None)]
    download.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    router.get(
        f"/models/{{name}}/{exporter.format}",
        name=f"download_{exporter.format}",
        description=f"Download a version, with its observations, as {exporter.title}.",
        response_class=Response,
        responses={200: openapi.FILE},
    )(download)


for _exporter in EXPORTERS.values():
    _add_export_route(_exporter)


@router.get("/models/{name}/file", response_class=Response, responses={200: openapi.FILE})
async def download_file(
    request: Request, name: ModelName, version: VersionInQuery = None
) -> Response:
    """Download the model file, which `distill.load` opens."""
    context = Context.of(request)
    loaded = (await context.registry.get(name, version)).loaded
    return attachment(
        await context.limiters.in_thread(loaded.model.to_bytes), loaded.row, "distill"
    )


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
    base_version: Annotated[
        int | None, Query(ge=0, le=LARGEST_VERSION, description=BASE_VERSION)
    ] = None,
) -> ModelAnswer:
    """Add a model file as a new version. Send it as the whole body, or as the `file` of a form."""
    context = Context.of(request)
    async with bodies.upload(request) as upload:
        if upload.form is not None and (others := list(bodies.text_fields(upload.form))):
            raise InvalidInput(f"unknown field {brief(others[0])}; the form takes only `file`")

        def store() -> tuple[Head, Version]:
            model = HostedModel.from_upload(upload.read())
            return context.catalog.upload(
                name, model, activate=activate, replace=replace, base_version=base_version
            )

        head, row = await anyio.to_thread.run_sync(store, limiter=context.limiters.large_uploads)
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
    """Erase every version of a model and its jobs' data, and cancel those jobs.

    The numbers of its versions are never used again.
    """
    context = Context.of(request)
    if head := await run_in_threadpool(context.catalog.delete_model, name):
        context.registry.changed(head)


def _describe(connection: sa.Connection, head: Head, version: int | None = None) -> ModelAnswer:
    """Describe `version`, or else the serving version, or the newest if none is serving."""
    numbers = versions.numbers(connection, head.name)
    chosen = version or head.serving
    row = versions.find(connection, head, chosen or max(numbers, default=head.last_version))
    named = {"name": head.name, "version": chosen, "serving": head.serving, "versions": numbers}
    return ModelAnswer.model_validate(versions.describe(connection, row) | named)


def attachment(
    content: bytes, row: Version, extension: str, warnings: Sequence[str] = ()
) -> Response:
    """Return a response that downloads `content` as a file named after the version `row`."""
    headers = {
        # A model's name needs no escaping, since it has no special characters.
        "Content-Disposition": f'attachment; filename="{row.model}-v{row.version}.{extension}"',
        "Model-Version": str(row.version),
    }
    if warnings:
        # A header must be ASCII, which `json` guarantees and orjson does not.
        headers["Model-Warnings"] = json.dumps(warnings)
    return Response(content, media_type=openapi.OCTETS, headers=headers)
