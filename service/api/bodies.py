"""Reads request bodies. The size limit applies as a body arrives, and again as it is inflated."""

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
from service.api.traffic import CHUNK_BYTES, ByteBudget, Caller
from service.documents import single_values
from service.errors import Malformed, Unavailable
from service.storage import blobs
from service.storage.idempotency import Key

# A body is inflated this much at a time, so that a small one cannot expand far past its limit.
_INFLATE_STEP_BYTES = 2**20
# This many fields can name each column of a wide table, and are still quick to parse.
_MAX_FORM_FIELDS = 2_000
_SMALL_BODY_BYTES = 2**21  # This holds the longest name of every output, with two numbers for each.
KEY_LENGTH = 255  # This is the customary limit of an Idempotency-Key; a UUID takes 36.
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32  # With this value, zlib accepts a gzip or a zlib header.


@dataclass(frozen=True)
class Upload:
    """A body spooled to disk. `file` is the file of a multipart `form`, or else the whole body."""

    file: IO[bytes]
    size: int
    filename: str = ""
    form: FormData | None = None

    def read(self) -> bytes:
        self.file.seek(0)
        return self.file.read()


async def read(request: Request) -> list[bytes]:
    """Return the body as the chunks in which it arrived, since joining a large one takes long."""
    context = Context.of(request)
    limit = context.settings.max_body_bytes
    chunks = _stream(request, limit, "DISTILL_MAX_BODY_BYTES", context.traffic.bodies)
    return [chunk async for chunk in chunks]


def require_small(chunks: list[bytes]) -> None:
    """Refuse a body that can only hold names and a few numbers, if it is larger than they make."""
    limits.require(sum(map(len, chunks)), _SMALL_BODY_BYTES, "bytes in the body")


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


@asynccontextmanager
async def upload(request: Request) -> AsyncIterator[Upload]:
    """Spool the body to a temporary file, which is deleted when the block ends."""
    context = Context.of(request)
    limit = context.settings.max_upload_bytes
    chunks = _stream(request, limit, "DISTILL_MAX_UPLOAD_BYTES", context.traffic.uploads)
    multipart = is_form(request)
    try:
        async with _spool_form(request, chunks) if multipart else _spool(chunks) as spooled:
            yield spooled
    except OSError as error:
        raise Unavailable(
            f"the upload could not be written to a temporary file ({error.strerror}); try again",
            code="no_space",
        ) from error


def idempotency_key(request: Request, route: str, content: list[bytes] | Upload) -> Key | None:
    """Return the request's `Idempotency-Key` with a digest of the request, or None without one.

    Hashing an upload reads its whole file, so call this in a thread for one.
    """
    key = request.headers.get("idempotency-key")
    if key is None:
        return None
    if not 0 < len(key) <= KEY_LENGTH:
        raise InvalidInput(f"Idempotency-Key: expected 1 to {KEY_LENGTH} characters")
    digest = hashlib.sha256(orjson.dumps([request.path_params, request.url.query]))
    if isinstance(content, list):
        for chunk in content:
            digest.update(chunk)
    else:
        # The fields and the file are hashed, and not the raw body, because its multipart boundary
        # differs between retries.
        digest.update(
            orjson.dumps(text_fields(content.form or FormData()), option=orjson.OPT_SORT_KEYS)
        )
        for chunk in blobs.pieces(content.file):
            digest.update(chunk)
    return Key(route, key, digest.hexdigest())


def text_fields(form: FormData) -> dict[str, list[Any]]:
    """Return all values of each field of the form, except the file."""
    return {name: form.getlist(name) for name in form if name != "file"}


def given_fields(form: FormData, repeatable: Collection[str]) -> dict[str, Any]:
    """Return the form's fields, without the file and the blank ones that a browser also sends."""
    given = single_values(form.multi_items(), repeatable)
    return {name: value for name, value in given.items() if name != "file" and value != ""}


@asynccontextmanager
async def _spool(chunks: AsyncIterator[bytes]) -> AsyncIterator[Upload]:
    with tempfile.SpooledTemporaryFile(max_size=CHUNK_BYTES) as file:
        async for chunk in chunks:
            await run_in_threadpool(file.write, chunk)
        yield Upload(file, file.tell())


@asynccontextmanager
async def _spool_form(request: Request, chunks: AsyncGenerator[bytes]) -> AsyncIterator[Upload]:
    parser = MultiPartParser(request.headers, chunks, max_files=1, max_fields=_MAX_FORM_FIELDS)
    parser.spool_max_size = CHUNK_BYTES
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


async def _stream(
    request: Request, limit: int, setting: str, budget: ByteBudget
) -> AsyncGenerator[bytes]:
    """Yield the decompressed body in chunks, and count each against `budget`.

    Raises `TooLarge` beyond `limit` bytes, with a message that names the `setting` of that limit.
    """

    def require(size: int) -> None:
        limits.require(size, limit, "bytes in the body", f"Send less, or raise {setting}.")

    async def counted(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in chunks:
            size += len(chunk)
            require(size)
            yield chunk

    require(int(request.headers.get("content-length", 0)))
    chunks = counted(request.stream())
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding in ("gzip", "deflate"):
        chunks = counted(_inflate(chunks, encoding))
    elif encoding != "identity":
        raise Malformed("Content-Encoding: expected gzip or deflate", code="unsupported_encoding")
    async for chunk in chunks:
        await budget.take_and_wait(Caller.of(request.scope), len(chunk))
        yield chunk


async def _inflate(chunks: AsyncIterator[bytes], encoding: str) -> AsyncIterator[bytes]:
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    async for data in chunks:
        while data:
            if inflater.eof:  # A gzip stream may hold several members, one after another.
                inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                yield await run_in_threadpool(inflater.decompress, data, _INFLATE_STEP_BYTES)
            except zlib.error as error:
                raise Malformed(f"body: is not valid {encoding} ({error})") from None
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    if not inflater.eof:
        raise Malformed(f"body: the {encoding} stream is cut short")
