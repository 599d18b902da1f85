import os

import pytest

from distill import machine
from distill.errors import InvalidInput
from service import processes
from service.settings import Settings


def test_the_port_that_kubernetes_sets_for_a_service_is_ignored(monkeypatch):
    monkeypatch.setenv("DISTILL_PORT", "tcp://10.96.0.7:80")
    assert (Settings.load().port, Settings.load(port="81").port) == (8000, 81)
    monkeypatch.setenv("DISTILL_PORT", "eighty")
    with pytest.raises(InvalidInput, match="DISTILL_PORT"):
        Settings.load()


@pytest.mark.parametrize("path", ["gp", "//elsewhere.example", "https://a/gp", "/a b", "/a'"])
def test_a_prefix_is_a_plain_path(monkeypatch, path):
    monkeypatch.setenv("DISTILL_ROOT_PATH", path)
    with pytest.raises(InvalidInput, match="DISTILL_ROOT_PATH: expected a path"):
        Settings.load()


def test_a_childs_libraries_are_told_of_a_quota(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(machine, "threads", lambda: 1)
    with processes.spawn("threadpoolctl", "--import", "numpy") as child:
        assert b'"num_threads": 1' in child.stdout.read()
