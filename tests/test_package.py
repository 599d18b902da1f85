"""The package as its users get it: installed outside the checkout, from a wheel or a git URL."""

import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest

from tests.oracle import ONE_POINT
from tests.service.harness import ROOT, Service, environment

pytestmark = pytest.mark.package

OFFLINE = ["--quiet", "--no-index", "--no-build-isolation", "--no-cache-dir"]
WITHOUT_EXTRAS = """
import sys
from distill import *
for call in (load("m").as_botorch, load("m").as_casadi, lambda: from_botorch(None)):
    try:
        call()
    except DistillError as error:
        print(error.code, "extra" in str(error))
print(sys.modules["distill"].__file__)
"""
PREDICTING = f"import distill; print(distill.train({ONE_POINT}).predict([0.0]).mean.item())"


def run(*command, cwd=None, **settings):
    env = elsewhere(**settings)
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def elsewhere(**settings):
    variables = environment(**settings).items()
    return {name: value for name, value in variables if not name.startswith(("PYTHON", "GIT_"))}


def site_of(prefix):
    return Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))


def files_in(folder):
    """The two packages' files, with their contents."""
    paths = (path for name in ("distill", "service") for path in (folder / name).rglob("*"))
    return {
        path.relative_to(folder): path.read_bytes()
        for path in paths
        if path.is_file() and "__pycache__" not in path.parts and path.suffix != ".so"
    }


def installed(requirement, prefix, *variables):
    """A new environment that has `requirement`, and links to the pinned runtime packages alone.

    pip checks the package's version ranges against those, and cannot download anything.
    """
    venv.create(prefix, symlinks=True)
    for name in re.findall(r"^([\w.-]+)==", (ROOT / "requirements.txt").read_text(), re.MULTILINE):
        pinned = distribution(name)
        tops = {line.split(",")[0].split("/")[0] for line in pinned.read_text("RECORD").split("\n")}
        for top in tops - {"", "..", "__pycache__"}:
            if not (link := site_of(prefix) / top).exists():
                link.symlink_to(pinned.locate_file(top))
    pip = [sys.executable, "-m", "pip", "--python", prefix / "bin/python"]
    run("env", *variables, *pip, "install", *OFFLINE, "--no-compile", requirement)
    return prefix


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A commit of only what the Docker build sees, so that this checks the image's files too."""
    folder = tmp_path_factory.mktemp("repository")
    patterns = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    for path in (path for pattern in [*patterns, ".gitignore"] for path in ROOT.glob(pattern)):
        (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / path.name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=All"]):
        run(*git, *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def from_a_wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--no-deps", "-w", folder, repository)
    return installed(*folder.glob("*.whl"), folder / "environment")


def test_a_wheel_and_a_git_url_both_install_every_file(repository, from_a_wheel, tmp_path):
    expected = files_in(repository)
    assert Path("distill/py.typed") in expected
    project = tomllib.loads((repository / "pyproject.toml").read_text())["project"]
    for prefix in (from_a_wheel, installed(f"git+{repository.as_uri()}", tmp_path)):
        assert files_in(site_of(prefix)) == expected
        assert list(site_of(prefix).glob("gp_distill-*/licenses/LICENSE"))
        said = run(prefix / "bin/gp-distill", "--version").strip()
        assert said == f"{project['version']} (runtime: native)"


def test_without_a_compiler_the_install_succeeds_and_onnx_runtime_answers(repository, tmp_path):
    prefix = installed(f"git+{repository.as_uri()}", tmp_path, "CC=no-such-compiler")
    assert "(runtime: onnxruntime)" in run(prefix / "bin/gp-distill", "--version")
    mean = run(prefix / "bin/python", "-c", PREDICTING, cwd=tmp_path)
    assert float(mean) == pytest.approx(0.8)


def test_the_installed_service_distils_a_table_and_serves_the_page(from_a_wheel, tmp_path):
    command = from_a_wheel / "bin/gp-distill"
    with Service([command, "serve"], elsewhere(port=0, data=tmp_path / "data")) as service:
        table = ROOT / "examples/bracket.csv"
        network = ["--features=neural", "--effort=fast"]
        run(command, "submit", table, "--name=m", "--kernel=rbf", *network, url=service.url)
        answer = service.http.get("/predict?model=m&x=2.5,1,steel").json()
        assert answer["mean"] == [[pytest.approx(0.5, abs=0.3)]]
        service.client.download("m").save(tmp_path / "m")

        page = service.http.get("/").text
        assert "<title>gp-distill" in page
        linked = re.findall(r'(?:src|href)="([^"#:]+)"', page)
        assert any(path.endswith(".js") for path in linked)
        assert {service.http.get(path).status_code for path in linked} == {200}

    *refusals, where = run(
        from_a_wheel / "bin/python", "-c", WITHOUT_EXTRAS, cwd=tmp_path
    ).splitlines()
    assert refusals == ["missing_package True"] * 3
    assert Path(where).is_relative_to(from_a_wheel)
