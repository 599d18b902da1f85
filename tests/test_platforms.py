"""Where gp-distill cannot be installed or cannot serve, it says what to do."""

import os
import shutil
import subprocess
import sys

import pytest

from service import cli
from tests.service import samples
from tests.service.harness import ROOT, environment, missing

WITHOUT_POSIX = """
import sys
import psutil  # Its part for Linux needs `resource`, and its part for Windows does not.
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios", "uvloop"]))
from service.cli import main
sys.exit(main(["inspect", "model"]))
"""


def test_make_says_what_to_do_without_a_wheel_of_torch(tmp_path):
    if not shutil.which("make"):
        missing("make", "apt-get install make")
    # Only the step that installs torch, with a pip that finds none.
    (tmp_path / "Makefile").write_text(
        f"include {ROOT}/Makefile\nattempt:\n\t@$(call install_torch,false)\n\t@echo went on\n"
    )
    env = {"PATH": os.environ["PATH"]}
    done = subprocess.run(
        ["make", "attempt"], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (2, "")
    for words in ("no wheel", "Intel Mac", "macOS 13", "PYTHON=python3", "docs/containers.md"):
        assert words in done.stderr


@pytest.mark.parametrize("command", ["serve", "worker"])
def test_on_windows_the_service_says_where_it_runs(command, tmp_path, monkeypatch, capsys):
    cli.parser()  # Its imports must see the real platform.
    monkeypatch.setattr(sys, "platform", "win32")
    assert cli.main([command, "--data", str(tmp_path / "data")]) == cli.FAILED
    assert "WSL" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_the_other_commands_need_no_module_that_windows_lacks(tmp_path):
    samples.one_point().save(tmp_path / "model")
    command = [sys.executable, "-c", WITHOUT_POSIX]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
