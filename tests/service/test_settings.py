import pytest

from distill.errors import InvalidInput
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
