"""Lets the API processes of one `serve` tell one another at once that a model has changed.

They share a port, so a caller cannot choose which of them answers, and it must see its own writes
in all of them.
"""

import mmap
import secrets
import zlib
from pathlib import Path

_SLOTS = 4096  # This is more than the number of models that are kept loaded by default.
_TOKEN_BYTES = 8  # A random token of this length does not repeat by chance.


class ChangeTokens:
    """A memory-mapped file of random tokens, in which each model's name hashes to one slot.

    A change to a model overwrites its token. Two names that share a slot only cause each other an
    extra read of the database.
    """

    def __init__(self, path: Path) -> None:
        with path.open("a+b") as file:
            file.truncate(_SLOTS * _TOKEN_BYTES)
            self._tokens = mmap.mmap(file.fileno(), 0)

    def announce(self, name: str) -> None:
        """Tell the other processes that the model `name` has changed."""
        self._tokens[_slot(name)] = secrets.token_bytes(_TOKEN_BYTES)

    def token(self, name: str) -> bytes:
        """Return the token of `name`, which is different after each `announce` of that name."""
        return self._tokens[_slot(name)]


def _slot(name: str) -> slice:
    start = zlib.crc32(name.encode()) % _SLOTS * _TOKEN_BYTES
    return slice(start, start + _TOKEN_BYTES)
