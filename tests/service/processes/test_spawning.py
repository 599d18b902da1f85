import os

from distill import machine
from service.processes import spawning


def test_a_childs_libraries_are_told_of_a_quota(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(machine, "threads", lambda: 1)
    with spawning.spawn("threadpoolctl", "--import", "numpy") as child:
        assert b'"num_threads": 1' in child.stdout.read()
