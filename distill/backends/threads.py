"""Limits the threads of torch and of NumPy's and SciPy's BLAS while a block of code runs.

Each of the three has a pool of its own, whose threads spin while they wait for work. On small
matrices the pools gain nothing and take the cores from one another, and on a busy machine every
product waits for a thread that is not running. So work is done on one thread unless its matrices
are large.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import NamedTuple

import scipy.linalg  # noqa: F401  # A library that is loaded after a limit is set would escape it.
from threadpoolctl import ThreadpoolController

from distill import machine

# A factorisation of twice as many rows takes some 10 ms, far longer than it takes to wake a thread.
ROWS_PER_THREAD = 500


class _Pool(NamedTuple):
    """A library's thread count, which applies to the whole process or to the calling thread."""

    get: Callable[[], int | None]
    set: Callable[[int], object]
    process_wide: bool


_lock = threading.Lock()
# This maps each Python thread inside `limit_threads` to its limits, the outermost first.
_limits: dict[int, list[int]] = {}
# This holds each library's count from before any limit. Overlapping calls share it, since a later
# call would otherwise mistake an earlier one's limit for the user's setting, and restore that.
_originals: dict[str, int] = {}

if hasattr(os, "register_at_fork"):  # A forked child must not inherit a lock that is held.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    """Use at most `count` threads in this block, and never more than the user had set.

    An inner block replaces an outer block's limit, so it may raise it. Torch is limited only if it
    has been imported. Several Python threads may call this at once.
    """
    caller = threading.get_ident()
    try:
        with _lock:
            _limits.setdefault(caller, []).append(count)
            _apply(caller)
        yield
    finally:
        with _lock:
            _limits[caller].pop()
            if not _limits[caller]:
                del _limits[caller]
            _apply(caller)
            if not _limits:
                _originals.clear()


def threads_for(rows: int) -> AbstractContextManager[None]:
    """Limit the threads to as many as speed up linear algebra on a `rows` x `rows` matrix."""
    count = rows // ROWS_PER_THREAD
    return limit_threads(min(count, machine.threads()) if count > 1 else 1)


def _apply(caller: int) -> None:
    """Set each pool to the lowest limit that holds for it, or else to its original count."""
    pools, no_libraries = _loaded_pools(len(sys.modules))
    for name, pool in pools.items():
        if name not in _originals:
            _originals[name] = pool.get() or 1
    # From version 3.8, threadpoolctl reserves OpenBLAS for the Python thread that set it, until
    # that thread leaves a `limit` block. This empty block ends the reservation and sets nothing.
    with no_libraries.limit():
        for name, pool in pools.items():
            limits = [own[-1] for key, own in _limits.items() if pool.process_wide or key == caller]
            count = min([_originals[name], *limits])
            if pool.get() != count:
                pool.set(count)


@lru_cache(maxsize=1)
def _loaded_pools(module_count: int) -> tuple[dict[str, _Pool], ThreadpoolController]:
    """Return the loaded thread pools by name, and a controller that selects no library.

    The search takes milliseconds. `module_count` is only the cache's key, so that it is repeated
    when more modules have been imported.
    """
    controller = ThreadpoolController()
    pools = {}
    torch = sys.modules.get("torch")
    # The function is missing while another thread is still importing torch.
    if torch is not None and hasattr(torch, "set_num_threads"):
        pools["torch"] = _Pool(torch.get_num_threads, torch.set_num_threads, process_wide=False)
    for library in controller.select(user_api="blas").lib_controllers:
        info = library.info()
        per_thread = info["internal_api"] == "mkl" or info.get("threading_layer") == "openmp"
        pools[info["filepath"]] = _Pool(
            library.get_num_threads, library.set_num_threads, process_wide=not per_thread
        )
    return pools, controller.select(filepath=[])
