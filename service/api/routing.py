"""What all routes share: parameter types, strict queries, and reading JSON bodies.

FastAPI does the routing, validates paths and queries, and writes the OpenAPI document. It does not
read bodies. They are read here, so that they are limited as they stream in, taken as JSON whatever
their `Content-Type`, and parsed off the event loop when they are large.
"""

from collections.abc import Callable, Coroutine, Sequence
from typing import Annotated, Any, TypeAlias, TypeVar

from fastapi import APIRouter, Path, Query
from fastapi.routing import APIRoute
from starlette.requests import Request
from starlette.responses import Response

from distill.errors import InvalidInput
from distill.hosting import Record, brief, unknown
from service.api import bodies
from service.api.context import Context
from service.api.schemas import Refusal
from service.documents import parse_object, single_values
from service.jobs.submission import Name
from service.serving.limiters import LOOP_BYTES
from service.storage.models import LARGEST_VERSION

Handler: TypeAlias = Callable[[Request], Coroutine[Any, Any, Response]]
R = TypeVar("R", bound=Record)

PAGE_ROWS = 100  # A page of a list has this many items by default, enough to fill a screen.
_MAX_PAGE_ROWS = 1000  # The database reads this many in a moment.

_NAME_IN_PATH = Path(openapi_examples={"bracket": {"value": "bracket"}})
ModelName = Annotated[str, _NAME_IN_PATH]
NewModelName = Annotated[Name, _NAME_IN_PATH]
VersionInPath = Annotated[int, Path(ge=1, le=LARGEST_VERSION, openapi_examples={"1": {"value": 1}})]
VersionInQuery = Annotated[int | None, Query(ge=1, le=LARGEST_VERSION)]
Limit = Annotated[int, Query(ge=1, le=_MAX_PAGE_ROWS, description="The most items to list.")]


class StrictRoute(APIRoute):
    """A route that refuses query parameters which its endpoint does not declare."""

    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()
        known = [parameter.alias for parameter in self.dependant.query_params]

        async def handle_strictly(request: Request) -> Response:
            require_known_query(request, known)
            return await handle(request)

        return handle_strictly


def require_known_query(request: Request, known: Sequence[str]) -> None:
    """Raise if the query repeats a parameter, or has one that is not among `known`."""
    if not request.scope["query_string"]:
        return
    for name in single_values(request.query_params.multi_items()):
        if name not in known:
            raise InvalidInput(
                unknown("query parameter", name, known)
                if known
                else f"unknown query parameter {brief(name)}; this route takes none"
            )


def new_router(tag: str, *, strict: bool = True) -> APIRouter:
    """Return a router whose routes document the shared error body, under the OpenAPI `tag`."""
    refusal = {"model": Refusal, "description": "A refusal"}
    route_class = StrictRoute if strict else APIRoute
    return APIRouter(
        route_class=route_class, tags=[tag], responses={"4XX": refusal, "5XX": refusal}
    )


def location(request: Request, path: str) -> str:
    """Return the `Location` of `path`. It has no scheme or host, so a proxy need not rewrite it."""
    return Context.of(request).settings.root_path + path


async def read_json(
    request: Request, schema: type[R], precheck: Callable[[list[bytes]], None] = lambda _: None
) -> tuple[R, bytes]:
    """Return the body parsed as `schema`, and its raw bytes. An empty body counts as `{}`.

    `precheck` is called with the body's chunks before they are parsed, and may raise.
    """
    chunks = await bodies.read(request)

    def parse() -> tuple[R, bytes]:
        precheck(chunks)
        content = b"".join(chunks)
        return schema.parse(parse_object(content or b"{}"), ""), content

    small = sum(map(len, chunks)) <= LOOP_BYTES
    return parse() if small else await Context.of(request).limiters.in_thread(parse)
