"""Keep glibc's heap close to what is in use. Other C libraries lack this call."""

import ctypes
from contextlib import suppress

_M_ARENA_MAX = -8


def share() -> None:
    """Glibc gives each thread a heap, and what one thread frees is then no use to the next."""
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
