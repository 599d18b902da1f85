"""A user's file as bytes, be it a table or a GP spec. Too much is refused before it is held."""

import contextlib
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from distill import limits
from distill.errors import InvalidInput
from distill.records import brief


def content_of(path: str | os.PathLike[str]) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise InvalidInput(f"path: expected a file's name, got {brief(path)}")
    with refusals_of(os.fspath(path)):
        try:
            with Path(path).open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                limits.require(size, limits.FILE_BYTES, "bytes")
                return file.read(size or limits.FILE_BYTES + 1)  # A pipe has no size.
        except OSError as error:
            raise InvalidInput(f"cannot be read: {error.strerror}") from None


def unpacked(content: bytes) -> bytes:
    """What a gzip file holds, and any other as it is."""
    limits.require(len(content), limits.FILE_BYTES, "bytes")
    if not content.startswith(b"\x1f\x8b"):
        return content
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(content)) as file:
            size = file.seek(limits.FILE_BYTES + 1)  # Measured first, so too much is never held.
        limits.require(size, limits.FILE_BYTES, "bytes once unpacked")
        return gzip.decompress(content)
    except (OSError, EOFError, zlib.error):
        raise InvalidInput("is a damaged or incomplete gzip file") from None


@contextlib.contextmanager
def refusals_of(filename: str) -> Iterator[None]:
    """Put the file's name before any refusal."""
    try:
        yield
    except InvalidInput as error:
        raise type(error)(f"{filename or 'file'}: {error}", code=error.code) from None
