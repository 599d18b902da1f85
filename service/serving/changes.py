"""How the API processes of one `serve` tell one another at once that a model has changed.

They share a port, so a caller cannot choose between them, and must see its own writes in all.
"""

import mmap
import secrets
import zlib
from pathlib import Path

# More than the models loaded by default, and marks too long to repeat by chance.
_SLOTS, _MARK_BYTES = 4096, 8


class Changes:
    """A shared file of marks. Names that share a mark only cost each other a reading."""

    def __init__(self, path: Path) -> None:
        with path.open("a+b") as file:
            file.truncate(_SLOTS * _MARK_BYTES)
            self._marks = mmap.mmap(file.fileno(), 0)

    def announce(self, name: str) -> None:
        self._marks[_place(name)] = secrets.token_bytes(_MARK_BYTES)

    def mark(self, name: str) -> bytes:
        """Differs from an earlier one if `name` has been announced in between."""
        return self._marks[_place(name)]


def _place(name: str) -> slice:
    start = zlib.crc32(name.encode()) % _SLOTS * _MARK_BYTES
    return slice(start, start + _MARK_BYTES)
