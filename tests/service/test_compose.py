"""The compose file as Compose reads it, and its services' own commands as local processes."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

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


@pytest.fixture(scope="module")
def configure():
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            version = subprocess.run([*command, "version"], capture_output=True, text=True)
            if version.stdout.startswith("Docker Compose version"):
                break
    else:
        missing("Docker Compose 2 or later", "Docker's plugin, or conda-forge's docker-compose")

    def configure(**variables):
        arguments = ["--env-file", ".env.example", "config", "--format", "json"]
        env = {name: value for name, value in os.environ.items() if name not in SECRETS}
        return subprocess.run(
            [*command, *arguments], cwd=ROOT, env=env | variables, capture_output=True, text=True
        )

    return configure


@pytest.fixture(scope="module")
def services(configure):
    done = configure(**SECRETS)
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
        return [Path(sys.executable).with_name(program), *map(local, arguments)], environment(
            port=port
        ) | own

    health_check = json.loads(
        re.search(r"HEALTHCHECK[^[]*(\[.*)", (ROOT / "Dockerfile").read_text())[1]
    )
    with (
        postgres.database(stated["POSTGRES_DB"]),
        Process(*as_process("worker")),
        Service(*as_process("api")) as api,
    ):
        command, env = as_process("api", health_check)
        subprocess.run(command, env=env, check=True)
        assert api.http.get("/models", headers={"Host": "api:8000"}).status_code == 200
        with Process(*as_process("optimizer")) as optimizer:
            assert optimizer.wait() == 0
            best = [float(value) for value in re.findall(r"best (\S+)", optimizer.log)]
        assert best[-1] < min(best[0], 0.5)
        assert api.client.model("branin")["observations"] == len(best) - 1
        assert [job.state for job in api.client.jobs()] == ["succeeded"] * 2
