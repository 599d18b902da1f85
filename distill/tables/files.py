"""Reads a user's file, a table or a GP spec, as bytes within the limit on a file's size."""

import gzip
import io
import os
import zlib
from pathlib import Path

from distill import limits
from distill.errors import InvalidInput, prefix_errors
from distill.records import brief


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """Return the content of the file at `path`. A file over the limit is refused unread."""
    if not isinstance(path, str | os.PathLike):
        raise InvalidInput(f"path: expected a file's name, got {brief(path)}")
    with prefix_errors(os.fspath(path)):
        try:
            with Path(path).open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                limits.require(size, limits.FILE_BYTES, "bytes")
                return file.read(size or limits.FILE_BYTES + 1)  # A pipe reports a size of 0.
        except OSError as error:
            raise InvalidInput(f"cannot be read: {error.strerror}") from None


def decompress(content: bytes) -> bytes:
    """Return the content of a gzip file, and the content of any other file unchanged."""
    limits.require(len(content), limits.FILE_BYTES, "bytes")
    if not content.startswith(b"\x1f\x8b"):
        return content
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(content)) as file:
            # Seeking measures the content without keeping it in memory.
            size = file.seek(limits.FILE_BYTES + 1)
        limits.require(size, limits.FILE_BYTES, "bytes once unpacked")
        return gzip.decompress(content)
    except (OSError, EOFError, zlib.error):
        raise InvalidInput(
            "is a damaged or incomplete gzip file; copy it again, or compress the table anew"
        ) from None
