"""Limits as the kernel's cgroup files spell them, and as a real process meets them."""

import os
import subprocess
import sys

import psutil
import pytest

from distill import machine

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="cgroups are Linux's")


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    def write(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.delenv("OMP_NUM_THREADS")
    return write


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "threads"),
    [
        ("0::/", {}, 64),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "300000 100000"}, 3),
        ("2:cpu,cpuacct:/docker/f00\n0::/", version_1("cpu", "400000"), 4),
        ("2:cpu,cpuacct:/a", version_1("cpu/a", "-1"), 64),
    ],
)
def test_threads_follow_the_tightest_quota(cgroup, monkeypatch, membership, files, threads):
    cgroup(membership, files)
    assert machine.threads() == threads
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    assert machine.threads() == 5


@pytest.mark.parametrize(
    ("membership", "files", "cap"),
    [
        ("0::/", {"memory.max": "max"}, None),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "500000000"}, 500_000_000),
        ("4:memory:/docker/f00", {"memory/memory.limit_in_bytes": "700000000"}, 700_000_000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "9223372036854771712"}, None),
    ],
)
def test_memory_follows_the_tightest_cap(cgroup, membership, files, cap):
    cgroup(membership, files)
    assert machine.memory() == (cap or psutil.virtual_memory().total)


@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_a_process_can_have_what_its_ulimit_is_said_to_leave_and_no_more(limit):
    script = f"""
import mmap, resource, psutil, numpy
from distill import machine
resource.setrlimit(resource.{limit}, (2**30, 2**30))
left = machine.memory() - psutil.Process().memory_info().rss
mmap.mmap(-1, left - 2**24, mmap.MAP_PRIVATE).close()
print("fits")
mmap.mmap(-1, left + 2**26, mmap.MAP_PRIVATE)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "fits\n"
    assert "Cannot allocate memory" in done.stderr
