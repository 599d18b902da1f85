"""What this process may use, which in a container is less than what the machine has."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def threads() -> int:
    """`OMP_NUM_THREADS`, else the processors that affinity and a cgroup's quota leave."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    if stated.isdigit() and int(stated):
        return int(stated)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [*_limits("cpu", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cores or 1, *(math.ceil(quota / period) for quota, period in quotas)])


def memory() -> int:
    """The most bytes that this process can hold: by the machine, its cgroups and its `ulimit`."""
    caps = [psutil.virtual_memory().total]
    for file in ("memory.max", "memory.limit_in_bytes"):
        caps += [cap for (cap,) in _limits("memory", file)]
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        # These count what is reserved too, and libraries reserve much that they never touch.
        for kind, reserved in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (cap := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                caps.append(cap - max(reserved - used.rss, 0))
    return int(min(caps))


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in `files`, for each cgroup over this process that sets a limit in them."""
    for folder in _groups(controller):
        with suppress(OSError, ValueError):  # Version 2 spells no limit "max", and version 1 "-1".
            numbers = [int(word) for file in files for word in (folder / file).read_text().split()]
            if min(numbers) > 0:
                yield numbers


def _groups(controller: str) -> Iterator[Path]:
    """Up to the root, since a parent's limit holds too, and a container sees its own as that."""
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = PurePosixPath(path.lstrip("/"))
                root = _GROUPS / controller if controllers else _GROUPS
                yield from (root / group for group in (own, *own.parents))
