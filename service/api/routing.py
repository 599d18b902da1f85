"""How routes read their requests and write their answers.

FastAPI routes, validates paths and queries, and writes the OpenAPI document. Bodies are read here
instead, so that they are limited as they stream, taken as JSON whatever their `Content-Type`, and
parsed off the event loop when they are large.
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
from service.serving.lanes import LOOP_BYTES
from service.storage.models import LARGEST_VERSION

Handler: TypeAlias = Callable[[Request], Coroutine[Any, Any, Response]]
R = TypeVar("R", bound=Record)

# Rows in one page of a list: by default enough for a screen, and at most a moment's reading.
PAGE_ROWS, _MOST_PAGE_ROWS = 100, 1000

_NAME_IN_PATH = Path(openapi_examples={"bracket": {"value": "bracket"}})
ModelName = Annotated[str, _NAME_IN_PATH]
NewModelName = Annotated[Name, _NAME_IN_PATH]
VersionInPath = Annotated[int, Path(ge=1, le=LARGEST_VERSION, openapi_examples={"1": {"value": 1}})]
VersionInQuery = Annotated[int | None, Query(ge=1, le=LARGEST_VERSION)]
Limit = Annotated[int, Query(ge=1, le=_MOST_PAGE_ROWS, description="The most to list.")]


class StrictRoute(APIRoute):
    """Refuses query parameters that its function does not take."""

    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()
        known = [parameter.alias for parameter in self.dependant.query_params]

        async def strictly(request: Request) -> Response:
            require_known_query(request, known)
            return await handle(request)

        return strictly


def require_known_query(request: Request, known: Sequence[str]) -> None:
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
    refusal = {"model": Refusal, "description": "A refusal"}
    route_class = StrictRoute if strict else APIRoute
    return APIRouter(
        route_class=route_class, tags=[tag], responses={"4XX": refusal, "5XX": refusal}
    )


def location(request: Request, path: str) -> str:
    """Without a scheme or a host, which a proxy would have to put right."""
    return Context.of(request).settings.root_path + path


async def read_json(
    request: Request, schema: type[R], screen: Callable[[list[bytes]], None] = lambda _: None
) -> tuple[R, bytes]:
    """The body as a `schema`, and as it came. An empty one has no fields."""
    pieces = await bodies.read(request)

    def parse() -> tuple[R, bytes]:
        screen(pieces)
        content = b"".join(pieces)
        return schema.parse(parse_object(content or b"{}"), ""), content

    small = sum(map(len, pieces)) <= LOOP_BYTES
    return parse() if small else await Context.of(request).lanes.in_thread(parse)
