"""Reads and writes a user's files. Neither a failure nor a power cut leaves half of one."""

import os
import secrets
import shutil
import stat
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeAlias

from distill import limits
from distill.errors import InvalidInput

FilePath: TypeAlias = str | os.PathLike[str]


def write(path: FilePath, data: bytes) -> None:
    """Write `data` whole or not at all.

    A file that is replaced keeps its permissions, and a symbolic link keeps pointing at it.
    """
    try:
        if is_stream(path):
            Path(path).write_bytes(data)
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}", code="file_error") from None


def read_model_file(path: FilePath) -> bytes:
    try:
        limits.require(Path(path).stat().st_size, limits.FILE_BYTES, "bytes in the model file")
        return Path(path).read_bytes()
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}", code="file_error") from None


def is_stream(path: FilePath) -> bool:
    """Say whether `path` is a pipe or a device, such as /dev/stdout, which is never replaced."""
    return Path(path).is_fifo() or Path(path).is_char_device()


def _replace(target: Path, data: bytes) -> None:
    draft, existed = target.parent / f".{secrets.token_hex(8)}.partial", target.exists()
    # The draft starts private, since whoever opens it now could go on reading after a chmod.
    opener = partial(os.open, mode=0o600 if existed else 0o666)
    try:
        with open(draft, "xb", opener=opener) as file:
            if existed:
                _copy_permissions(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    _sync_folder(target.parent)


def _copy_permissions(old: Path, new: Path) -> None:
    """Give `new` the owner, group, mode and access list of `old`, as far as that is allowed."""
    if sys.platform == "win32":  # There a file takes the permissions of its folder.
        return
    status = old.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.chown(new, owner, group)
    with suppress(OSError):  # Some file systems, such as FAT, have no modes.
        shutil.copystat(old, new)
        if new.stat().st_gid != status.st_gid:  # The old group's rights must not pass to another.
            new.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)


def _sync_folder(folder: Path) -> None:
    """Make a rename durable. Windows and some network file systems cannot, and that is no error."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
