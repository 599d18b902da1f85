"""The web page, and the routes that only it calls. They may change in any release."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.routing import APIRoute
from starlette.requests import Request
from starlette.responses import Response

from distill.errors import InvalidInput
from distill.hosting import TableChoices, trust_in
from service.api import bodies
from service.api.cancellation import cancel_if_abandoned
from service.api.context import Context
from service.api.routes.models import attachment, list_models
from service.api.routing import PAGE_ROWS, Limit, ModelName, StrictRoute, VersionInQuery
from service.api.schemas import ModelAnswer
from service.documents import parse_json, to_json
from service.jobs.submission import Name
from service.page import assets, report
from service.serving.plotter import Point
from service.storage import blobs
from service.storage.versions import Loaded

router = APIRouter(route_class=StrictRoute, include_in_schema=False)

_POLICY = assets.POLICY.format(images="'self'", scripts="'self'", styles="'self'")
_HEADERS = {
    "Content-Security-Policy": f"{_POLICY}; connect-src 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


async def static_file(request: Request) -> Response:
    file = assets.BY_PATH[request.scope["route"].path]
    return Response(file.text, media_type=file.media_type, headers=_HEADERS)


for _path in assets.BY_PATH:
    # These routes ignore unknown query parameters, since a shared link may gain some.
    router.add_api_route(_path, static_file, route_class_override=APIRoute)


@router.post("/page/columns")
async def read_columns(request: Request) -> Response:
    """Preview how POST /distill would read a form's `file` with the same choices of columns."""
    context = Context.of(request)
    async with bodies.upload(request) as upload:
        if upload.form is None:
            raise InvalidInput("body: expected a form with a `file`")
        choices = bodies.given_fields(upload.form, TableChoices.REPEATABLE)
        TableChoices.parse(choices, "")
        arguments = {"filename": upload.filename, "choices": choices}
        content = blobs.pieces(upload.file)
        async with cancel_if_abandoned(request):
            _, answer = await context.helpers.ask_any(
                "columns", arguments, content, context.limiters.large_uploads
            )
    return _json(answer)


@router.get("/page/models")
async def list_verdicts(
    request: Request, limit: Limit = PAGE_ROWS, after: Name | None = None
) -> Response:
    """List the models as GET /models does, but with each one's verdict instead of its figures."""
    page = await list_models(request, limit, after)

    def answer() -> bytes:
        return to_json({"models": list(map(_with_verdict, page.models)), "next": page.next})

    return _json(await Context.of(request).limiters.in_thread(answer))


@router.get("/page/models/{name}")
async def read_summary(
    request: Request, name: ModelName, version: VersionInQuery = None
) -> Response:
    """Return a version's description, its verdict and the tables of its report."""
    context = Context.of(request)
    model = (await context.registry.get(name, version)).loaded.model
    return _json(await context.limiters.in_thread(lambda: to_json(model.summary())))


@router.get("/page/models/{name}/plots")
async def read_plots(
    request: Request,
    name: ModelName,
    version: VersionInQuery = None,
    output: Annotated[int, Query(ge=0)] = 0,
    through: str | None = None,
) -> Response:
    """Return the data that compare one output's teacher and student.

    `through` is the point, as a JSON row, through which the plots are sliced.
    """
    context = Context.of(request)
    loaded = (await context.registry.get(name, version)).loaded
    if output >= (outputs := len(loaded.model.output_names)):
        raise InvalidInput(f"output: expected an output's position, from 0 to {outputs - 1}")
    point = None
    if through is not None:
        x = loaded.model.inputs.encode(parse_json(through.encode(), "through"), "through")
        if x.shape[:-1] != (1,):
            raise InvalidInput("through: expected one point")
        point = tuple(x[0].tolist())
    return _json(await _plots(request, loaded, output, point))


@router.get("/page/models/{name}/report")
async def download_report(
    request: Request, name: ModelName, version: VersionInQuery = None
) -> Response:
    """Download the HTML report that `gp-distill train --report` writes."""
    context = Context.of(request)
    loaded = (await context.registry.get(name, version)).loaded
    outputs = range(len(loaded.model.output_names))
    plotted = [await _plots(request, loaded, output) for output in outputs]
    title = f"{name}, version {loaded.row.version}"
    text = await context.limiters.in_thread(partial(report.render, loaded.model, title, plotted))
    return attachment(text.encode(), loaded.row, "html")


async def _plots(request: Request, loaded: Loaded, output: int, through: Point = None) -> bytes:
    context = Context.of(request)
    async with cancel_if_abandoned(request):
        ask = partial(context.helpers.ask_any, "plots")
        return await context.plotter.plots(ask, loaded, output, through)


def _with_verdict(model: ModelAnswer) -> dict[str, Any]:
    described = model.model_dump()
    shown = {field: described[field] for field in ("name", "serving", "inputs", "outputs")}
    return {**shown, "trust": trust_in(described)}


def _json(body: bytes) -> Response:
    return Response(body, media_type="application/json")
