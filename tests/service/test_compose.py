"""The compose file as Compose reads it, and its services' own commands as local processes."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import httpx
import pytest

from service.settings import Settings
from tests.service.harness import (
    ROOT,
    Postgres,
    Process,
    Service,
    environment,
    free_port,
    missing,
)

SECRETS = {"DISTILL_TOKEN": "token-of-the-tests", "POSTGRES_PASSWORD": Postgres.PASSWORD}
DOCKERFILE = (ROOT / "Dockerfile").read_text()
HEALTH_CHECK = json.loads(re.search(r"HEALTHCHECK[^[]*(\[.*)", DOCKERFILE)[1])


@pytest.fixture(scope="module")
def configure(tmp_path_factory):
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            version = subprocess.run([*command, "version"], capture_output=True, text=True)
            if version.stdout.startswith("Docker Compose version"):
                break
    else:
        missing("Docker Compose 2.24 or later", "Docker's plugin, or conda-forge's docker-compose")

    def configure(**variables):
        """In a folder of its own, with `.env.example` and these variables as its `.env`."""
        folder = tmp_path_factory.mktemp("compose")
        shutil.copy(ROOT / "docker-compose.yml", folder)
        lines = [f"{name}={value}\n" for name, value in variables.items()]
        (folder / ".env").write_text((ROOT / ".env.example").read_text() + "".join(lines))
        env = {k: v for k, v in os.environ.items() if not k.startswith(("DISTILL_", "POSTGRES_"))}
        arguments = [*command, "config", "--format", "json"]
        return subprocess.run(arguments, cwd=folder, env=env, capture_output=True, text=True)

    return configure


@pytest.fixture(scope="module")
def services(configure):
    return services_of(configure(**SECRETS))


def services_of(done):
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


@pytest.mark.parametrize("lacking", SECRETS)
def test_there_is_no_default_secret(configure, lacking):
    done = configure(**{name: value for name, value in SECRETS.items() if name != lacking})
    assert done.returncode != 0
    assert lacking in done.stderr


def test_only_the_api_is_published_and_only_on_loopback(services):
    published = {
        name: [port["host_ip"] for port in s.get("ports", [])] for name, s in services.items()
    }
    assert published == {"api": ["127.0.0.1"], "worker": [], "postgres": [], "optimizer": []}


def test_every_setting_in_the_env_file_reaches_the_api_and_the_worker(configure):
    names = {f"DISTILL_{name.upper()}" for name in Settings.model_fields}
    given = {name: str(number) for number, name in enumerate(sorted(names), 9000)}
    services = services_of(configure(**SECRETS | given))
    expected = given | {"DISTILL_ALLOWED_HOSTS": f"api,{given['DISTILL_ALLOWED_HOSTS']}"}
    for name in ("api", "worker"):
        assert services[name]["environment"].items() >= expected.items()
    port = given["DISTILL_PORT"]
    assert [str(published["target"]) for published in services["api"]["ports"]] == [port]
    assert services["api"]["command"][-2:] == ["--host", "0.0.0.0"]
    assert services["optimizer"]["environment"] == {
        "DISTILL_URL": f"http://api:{port}",
        "DISTILL_TOKEN": given["DISTILL_TOKEN"],
    }


@pytest.mark.parametrize(("value", "port"), [("9", 9), ("", 8000), ("tcp://10.0.0.1:80", 8000)])
def test_the_health_check_asks_the_port_that_the_server_takes(monkeypatch, value, port):
    monkeypatch.setenv("DISTILL_PORT", value)
    monkeypatch.setattr(httpx, "get", get := Mock())
    exec(HEALTH_CHECK[-1], {})
    assert get.call_args.args == (f"http://127.0.0.1:{port}/ready",)


def test_the_images_user_can_read_a_checkout_made_with_umask_077(tmp_path):
    subprocess.run(["cp", "-R", ROOT / "examples", tmp_path], umask=0o077, check=True)
    first_step = re.search(r"COPY \. \.\n(?:#.*\n)*RUN (chmod [^\\&]*)", DOCKERFILE)[1]
    subprocess.run(first_step.split(), cwd=tmp_path, check=True)
    modes = {(path.is_dir(), path.stat().st_mode & 0o007) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o5), (False, 0o4)}


@pytest.mark.slow
def test_the_optimizer_closes_the_loop(services, postgres):
    stated = services["postgres"]["environment"]
    assert (stated["POSTGRES_USER"], stated["POSTGRES_PASSWORD"]) == ("distill", postgres.PASSWORD)
    port = free_port()
    addresses = {
        "postgres:5432": f"127.0.0.1:{postgres.port}",
        "api:8000": f"127.0.0.1:{port}",
        "0.0.0.0": "127.0.0.1",
    }

    def local(text):
        return re.sub("|".join(addresses), lambda match: addresses[match[0]], text)

    def as_process(name, command=None):
        program, *arguments = command or services[name]["command"]
        own = {key: local(value) for key, value in services[name]["environment"].items()}
        env = environment() | own | {"DISTILL_PORT": str(port)}
        return [Path(sys.executable).with_name(program), *map(local, arguments)], env

    with (
        postgres.database(stated["POSTGRES_DB"]),
        Process(*as_process("worker")),
        Service(*as_process("api")) as api,
    ):
        command, env = as_process("api", HEALTH_CHECK)
        subprocess.run(command, env=env, check=True)
        assert api.http.get("/models", headers={"Host": "api:8000"}).status_code == 200
        with Process(*as_process("optimizer")) as optimizer:
            assert optimizer.wait() == 0
            best = [float(value) for value in re.findall(r"best (\S+)", optimizer.log)]
        assert best[-1] < min(best[0], 0.5)
        assert api.client.model("branin")["observations"] == len(best)
        assert {job.state for job in api.client.jobs()} == {"succeeded"}

        (unfinished,) = api.client.new_trials("branin")  # As a run that was killed leaves one.
        one_step = "import examples.optimizer_loop as loop; loop.STEPS = 1; loop.main()"
        with Process(*as_process("optimizer", ["python", "-c", one_step])) as optimizer:
            assert optimizer.wait() == 0
        assert api.client.rows("branin")["x"][len(best) :] == [list(unfinished.x.values())]
        assert api.client.trials("branin") == []
