"""Writing a user's file."""

import os
import secrets
from pathlib import Path
from typing import TypeAlias

from distill.errors import InvalidInput

FilePath: TypeAlias = str | os.PathLike[str]


def write(path: FilePath, data: bytes) -> None:
    """Whole or not at all, so that a failed write leaves an older file as it was."""
    try:
        if is_stream(path):
            Path(path).write_bytes(data)
            return
        target = Path(os.path.realpath(path))
        partial = target.parent / f".{secrets.token_hex(8)}.partial"
        try:
            partial.write_bytes(data)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}", code="file_error") from None


def is_stream(path: FilePath) -> bool:
    """A pipe or a device, such as /dev/stdout, is written to and never replaced."""
    return Path(path).is_fifo() or Path(path).is_char_device()
