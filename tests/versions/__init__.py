"""Run a subprocess with other releases of some packages than the pinned ones.

Each NAME.txt in this folder lists releases, which `make versions` installs without their
dependencies into .venv/versions/NAME. Packages that it does not list keep their pinned releases.
"""

import os
import sys
from pathlib import Path

from tests.service.harness import ROOT, environment, missing


def environment_with(name):
    """Return the environment in which `sys.executable` imports the releases in NAME.txt."""
    folder = Path(sys.prefix, "versions", name)
    wanted, installed = Path(__file__).with_name(f"{name}.txt"), folder / "installed.txt"
    if not installed.exists() or installed.read_text() != wanted.read_text():
        missing(f"tests/versions/{wanted.name}", "make versions")
    return environment() | {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])}
