"""The processors and memory available to this process, which a container may restrict."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def threads() -> int:
    """Return how many threads to use.

    That is `OMP_NUM_THREADS` if it is set, and otherwise the number of processors that the
    process's affinity and its cgroups' CPU quotas allow.
    """
    stated = os.environ.get("OMP_NUM_THREADS", "")
    if stated.isdigit() and int(stated):
        return int(stated)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [
        *_cgroup_limits("cpu", "cpu.max"),
        *_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([cores or 1, *(math.ceil(quota / period) for quota, period in quotas)])


def memory() -> int:
    """Return the most bytes that the machine, the cgroups and `ulimit` let this process hold."""
    caps = [psutil.virtual_memory().total]
    for file in ("memory.max", "memory.limit_in_bytes"):
        caps += [cap for (cap,) in _cgroup_limits("memory", file)]
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        # These limits count reserved address space, and libraries reserve much that they never use.
        # So what is reserved but not resident is subtracted.
        for kind, reserved in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (cap := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                caps.append(cap - max(reserved - used.rss, 0))
    return int(min(caps))


def _cgroup_limits(controller: str, *files: str) -> Iterator[list[int]]:
    """Yield the numbers in `files` for each of this process's cgroups that sets a limit there."""
    for folder in _cgroup_folders(controller):
        # To mean "no limit", cgroups v2 writes "max" and v1 writes "-1".
        with suppress(OSError, ValueError):
            numbers = [int(word) for file in files for word in (folder / file).read_text().split()]
            if min(numbers) > 0:
                yield numbers


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Yield the folder of this process's cgroup, and those of its ancestors up to the root.

    A parent's limit also applies to its children, and a container sees its own cgroup as the root.
    """
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = PurePosixPath(path.lstrip("/"))
                root = _GROUPS / controller if controllers else _GROUPS
                yield from (root / group for group in (own, *own.parents))
