import os
import stat

import pytest

from distill.errors import InvalidInput
from distill.formats import files


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444, 0o666, 0o755])
def test_a_replaced_file_keeps_its_mode_also_through_a_link(tmp_path, mode):
    (path := tmp_path / "m").write_bytes(b"old")
    path.chmod(mode)
    os.utime(path, (0, 0))
    (link := tmp_path / "link").symlink_to("m")
    for given in (path, link):
        files.write(given, given.name.encode())
        assert (path.read_bytes(), mode_of(path)) == (given.name.encode(), mode)
    assert path.stat().st_mtime > 0  # Or `make` would take it for the old one.
    assert (link.is_symlink(), sorted(tmp_path.iterdir())) == (True, [link, path])


def test_a_new_file_gets_the_mode_of_any_other(tmp_path):
    (tmp_path / "plain").touch()
    files.write(tmp_path / "ours", b"")
    assert mode_of(tmp_path / "ours") == mode_of(tmp_path / "plain")


def test_the_rights_of_a_group_never_pass_to_another(tmp_path, monkeypatch):
    others = {1} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    if not others:
        pytest.skip("this user is in only one group")
    (path := tmp_path / "m").touch(0o640)
    os.chown(path, -1, group := others.pop())
    files.write(path, b"new")
    assert (path.stat().st_gid, mode_of(path)) == (group, 0o640)

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "chown", refuse)
    files.write(path, b"newer")
    assert mode_of(path) == 0o600


def test_the_data_are_synced_before_the_rename_and_the_folder_after_it(tmp_path, monkeypatch):
    (path := tmp_path / "m").write_bytes(b"old")
    synced = []

    def note(descriptor):
        status = os.fstat(descriptor)
        what = "folder" if os.path.samestat(status, tmp_path.stat()) else status.st_size
        synced.append((what, path.read_bytes()))

    monkeypatch.setattr(os, "fsync", note)
    files.write(path, b"newer")
    assert synced == [(5, b"old"), ("folder", b"newer")]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    (path := tmp_path / "m").write_bytes(b"old")

    def fail(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(InvalidInput, match="No space"):
        files.write(path, b"new")
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old", [path])
