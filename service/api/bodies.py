"""Request bodies. A limit holds while the body streams in, and again as it is decompressed."""

import hashlib
import tempfile
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import IO, Any

import orjson
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from distill import limits
from distill.errors import InvalidInput
from service.api.context import Context
from service.api.traffic import PIECE_BYTES, Caller, Room
from service.documents import single_values
from service.errors import Malformed, Unavailable
from service.storage import blobs
from service.storage.idempotency import Key

_INFLATED_BYTES = 2**20  # At a time, so that a small body cannot unpack far past its limit.
_FORM_FIELDS = 2_000  # Room to name each column of a wide table, while parsing stays quick.
KEY_LENGTH = 255  # The customary limit of an Idempotency-Key; a UUID takes 36.
_EITHER_HEADER = zlib.MAX_WBITS | 32  # gzip's or zlib's.


@dataclass(frozen=True)
class Upload:
    """A large body, spooled to disk: the `file` of a multipart `form`, or else all of it."""

    file: IO[bytes]
    size: int
    filename: str = ""
    form: FormData | None = None

    def read(self) -> bytes:
        self.file.seek(0)
        return self.file.read()


async def read(request: Request) -> list[bytes]:
    """The body in the pieces in which it came, since joining a large one takes long."""
    context = Context.of(request)
    limit, room = context.settings.max_body_bytes, context.traffic.bodies
    pieces = _stream(request, limit, "DISTILL_MAX_BODY_BYTES", room)
    return [piece async for piece in pieces]


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


@asynccontextmanager
async def upload(request: Request) -> AsyncIterator[Upload]:
    context = Context.of(request)
    limit, room = context.settings.max_upload_bytes, context.traffic.uploads
    pieces = _stream(request, limit, "DISTILL_MAX_UPLOAD_BYTES", room)
    multipart = is_form(request)
    try:
        async with _spool_form(request, pieces) if multipart else _spool(pieces) as spooled:
            yield spooled
    except OSError as error:
        raise Unavailable(
            f"the upload could not be held ({error.strerror}); try again", code="no_space"
        ) from error


def idempotency_key(request: Request, route: str, content: bytes | Upload) -> Key | None:
    """The request's key, if it has one. For an upload, call this in a thread."""
    key = request.headers.get("idempotency-key")
    if key is None:
        return None
    if not 0 < len(key) <= KEY_LENGTH:
        raise InvalidInput(f"Idempotency-Key: expected 1 to {KEY_LENGTH} characters")
    digest = hashlib.sha256(orjson.dumps([request.path_params, request.url.query]))
    if isinstance(content, bytes):
        digest.update(content)
    else:
        # Not the body as it came, whose multipart boundary differs from one try to the next.
        digest.update(
            orjson.dumps(text_fields(content.form or FormData()), option=orjson.OPT_SORT_KEYS)
        )
        for piece in blobs.pieces(content.file):
            digest.update(piece)
    return Key(route, key, digest.hexdigest())


def text_fields(form: FormData) -> dict[str, list[Any]]:
    return {name: form.getlist(name) for name in form if name != "file"}


def given_fields(form: FormData, repeatable: Collection[str]) -> dict[str, Any]:
    """All but the file and the blanks: a browser sends the fields that were left blank, too."""
    given = single_values(form.multi_items(), repeatable)
    return {name: value for name, value in given.items() if name != "file" and value != ""}


@asynccontextmanager
async def _spool(pieces: AsyncIterator[bytes]) -> AsyncIterator[Upload]:
    with tempfile.SpooledTemporaryFile(max_size=PIECE_BYTES) as file:
        async for piece in pieces:
            await run_in_threadpool(file.write, piece)
        yield Upload(file, file.tell())


@asynccontextmanager
async def _spool_form(request: Request, pieces: AsyncGenerator[bytes]) -> AsyncIterator[Upload]:
    parser = MultiPartParser(request.headers, pieces, max_files=1, max_fields=_FORM_FIELDS)
    parser.spool_max_size = PIECE_BYTES
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise Malformed(f"body: cannot be read as a form with one file: {error.message}") from None
    try:
        file = form.get("file")
        if not isinstance(file, UploadFile):
            raise InvalidInput("file: is required, as an attached file (with curl, -F file=@PATH)")
        yield Upload(file.file, file.size or 0, file.filename or "", form)
    finally:
        await form.close()


async def _stream(request: Request, limit: int, setting: str, room: Room) -> AsyncGenerator[bytes]:
    def require(size: int) -> None:
        limits.require(size, limit, "bytes in the body", f"Send less, or raise {setting}.")

    async def counted(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        size = 0
        async for piece in pieces:
            size += len(piece)
            require(size)
            yield piece

    require(int(request.headers.get("content-length", 0)))
    pieces = counted(request.stream())
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding in ("gzip", "deflate"):
        pieces = counted(_inflated(pieces, encoding))
    elif encoding != "identity":
        raise Malformed("Content-Encoding: expected gzip or deflate", code="unsupported_encoding")
    async for piece in pieces:
        await room.wait_to_take(Caller.of(request.scope), len(piece))
        yield piece


async def _inflated(pieces: AsyncIterator[bytes], encoding: str) -> AsyncIterator[bytes]:
    inflater = zlib.decompressobj(_EITHER_HEADER)
    async for data in pieces:
        while data:
            if inflater.eof:  # gzip files may be joined end to end.
                inflater = zlib.decompressobj(_EITHER_HEADER)
            try:
                yield await run_in_threadpool(inflater.decompress, data, _INFLATED_BYTES)
            except zlib.error as error:
                raise Malformed(f"body: is not valid {encoding} ({error})") from None
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    if not inflater.eof:
        raise Malformed(f"body: the {encoding} stream is cut short")
