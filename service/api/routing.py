"""How routes read their requests and write their answers.

FastAPI routes, validates paths and queries, and writes the OpenAPI document. Bodies are read here
instead, so that they are limited as they stream, taken as JSON whatever their `Content-Type`, and
parsed off the event loop when they are large.
"""

from collections.abc import Callable, Collection, Coroutine, Iterable
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np
import orjson
from fastapi import APIRouter, Path, Query
from fastapi.routing import APIRoute
from starlette.requests import Request
from starlette.responses import Response

from distill.errors import InvalidInput
from distill.records import Record, brief, unknown
from service.api import bodies
from service.api.context import SMALL_BYTES, Context
from service.api.schemas import Refusal
from service.documents import parse_object
from service.jobs.submission import Name
from service.storage.models import LARGEST_VERSION

Handler: TypeAlias = Callable[[Request], Coroutine[Any, Any, Response]]
R = TypeVar("R", bound=Record)

_NAME_IN_PATH = Path(openapi_examples={"bracket": {"value": "bracket"}})
ModelName = Annotated[str, _NAME_IN_PATH]
NewModelName = Annotated[Name, _NAME_IN_PATH]
VersionInPath = Annotated[int, Path(ge=1, le=LARGEST_VERSION, openapi_examples={"1": {"value": 1}})]
VersionInQuery = Annotated[int | None, Query(ge=1, le=LARGEST_VERSION)]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most to list.")]


class StrictRoute(APIRoute):
    """Refuses query parameters that its function does not take."""

    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()
        known = [parameter.alias for parameter in self.dependant.query_params]

        async def strictly(request: Request) -> Response:
            for name in single_values(request.query_params.multi_items()):
                if name not in known:
                    raise InvalidInput(
                        unknown("query parameter", name, known)
                        if known
                        else f"unknown query parameter {brief(name)}; this route takes none"
                    )
            return await handle(request)

        return strictly


class DirectRoute(APIRoute):
    """Calls its function with the bare request. Solving dependencies costs more than predicting."""

    def get_route_handler(self) -> Handler:
        return self.endpoint


def new_router(tag: str) -> APIRouter:
    refusal = {"model": Refusal, "description": "A refusal"}
    return APIRouter(
        route_class=StrictRoute, tags=[tag], responses={"4XX": refusal, "5XX": refusal}
    )


def single_values(
    items: Iterable[tuple[str, Any]], repeatable: Collection[str] = ()
) -> dict[str, Any]:
    """A query's or a form's fields: a list for each that is `repeatable`, else its one value."""
    fields: dict[str, Any] = {}
    for name, value in items:
        if name in repeatable:
            fields.setdefault(name, []).append(value)
        elif name in fields:
            raise InvalidInput(f"{brief(name)}: is given more than once")
        else:
            fields[name] = value
    return fields


async def read_json(request: Request, schema: type[R]) -> tuple[R, bytes]:
    """The body as a `schema`, and as it came. An empty one has no fields."""
    context = Context.of(request)
    content = await bodies.read(request, context.settings)
    parsed = await context.compute(
        lambda: schema.parse(parse_object(content or b"{}"), ""), large=len(content) > SMALL_BYTES
    )
    return parsed, content


def dumps(value: Any) -> bytes:
    # orjson hands over the arrays that it cannot write, which are those that are not contiguous.
    return orjson.dumps(value, default=np.ascontiguousarray, option=orjson.OPT_SERIALIZE_NUMPY)


def json_response(value: Any) -> Response:
    return Response(dumps(value), media_type="application/json")
