"""Real `gp-distill` processes and a real PostgreSQL, on loopback, for tests to use."""

import io
import json
import os
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import psycopg
import pytest

import distill
from service.jobs.submission import Accepted, Envelope
from tests.service.samples import ONE_POINT

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "service"]
PATIENCE = 90


def until(condition, pause=0.05):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return value


def missing(program, advice):
    """Skip a test that needs `program`, except in CI, which must run everything."""
    reason = f"{program} is not installed ({advice})"
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(reason)
    pytest.skip(reason)


def environment(**settings):
    """The tests' own, but with only these settings."""
    dropped = ("DISTILL_", "PG", "PYTHONDONTWRITEBYTECODE")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(dropped)}
    settings = {"training_niceness": 0, **settings}
    own = {f"DISTILL_{name.upper()}": str(value) for name, value in settings.items()}
    return {**inherited, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT), **own}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def refused(response, status, code, *words):
    """Assert that `response` is this refusal, and that its message has these words."""
    assert (response.status_code, response.json()["code"]) == (status, code), response.text
    assert response.json().keys() == {"error", "code"}
    for word in words:
        assert word in response.json()["error"], response.text


def read(catalog, query, *arguments):
    with catalog.database.read() as connection:
        return query(connection, *arguments)


def submit(catalog, key=None, *, activate=True, replace=False):
    """Queue `ONE_POINT` as the model "m", as the API would."""
    accepted = Accepted(
        name="m", activate=activate, replace=replace, envelope=Envelope(), warnings=()
    )
    content = json.dumps({"name": "m", "gp": ONE_POINT}).encode()
    return catalog.submit(accepted, io.BytesIO(content), key)


@contextmanager
def holding_sqlite(url, timeout=PATIENCE):
    """Keep every other reader and writer out."""
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        yield


class Process:
    """A command whose output is kept, and which is gone, with its children, after `with`."""

    def __init__(self, command, env):
        self.popen = subprocess.Popen(
            command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, cwd=ROOT, text=True
        )
        self.log = ""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.popen.stdout as lines:
            for line in lines:
                self.log += line

    def __enter__(self):
        return self

    def __exit__(self, *_):
        family = self.descendants()
        try:
            self.stop()
        finally:
            self.popen.kill()
            self.popen.wait()
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._reader.join(PATIENCE)
            print(self.log)

    def await_log(self, pattern):
        def found():
            ended = not self._reader.is_alive()
            match = re.search(pattern, self.log)
            assert match or not ended, self.log
            return match

        return until(found)

    def descendants(self, module=""):
        found = []
        with suppress(psutil.NoSuchProcess):
            for process in psutil.Process(self.popen.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    if not module or module in process.cmdline():
                        found.append(process)
        return found

    def training_process(self):
        return until(lambda: self.descendants("service.jobs.tasks"))[0]

    def freeze(self):
        (process := psutil.Process(self.popen.pid)).suspend()
        until(lambda: process.status() == psutil.STATUS_STOPPED)

    def stop(self, number=signal.SIGTERM):
        self.popen.send_signal(number)
        return self.wait()

    def wait(self):
        """The exit status, once its children have gone too and the log is whole."""
        status = self.popen.wait(2 * PATIENCE)
        self._reader.join(PATIENCE)
        assert not self._reader.is_alive(), "a child has outlived its parent"
        return status


class Worker(Process):
    def __init__(self, **settings):
        super().__init__([*COMMAND, "worker"], environment(**settings))


class Service(Process):
    """`gp-distill serve`, with `http` for raw requests and `client` for the library's."""

    def __init__(self, command=(*COMMAND, "serve"), env=None, **settings):
        super().__init__(command, env or environment(port=0, **settings))
        self.token = (env or {}).get("DISTILL_TOKEN") or settings.get("token", "")
        self.http = self.client = None

    def __enter__(self):
        try:
            self.url = self.await_log(r"serving .* at (http://[\d.:]+)")[1]
        except BaseException:
            self.__exit__()
            raise
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=PATIENCE)
        self.client = distill.Client(self.url, self.token)
        return self

    def __exit__(self, *_):
        if self.http:
            self.http.close()
            self.client.close()
        super().__exit__()

    def add(self, model):
        """Upload `model` under a new name, and give that name."""
        name = new_name()
        self.client.upload(model, name)
        return name

    def job(self, job_id):
        return self.http.get(f"/jobs/{job_id}").json()

    def finished(self, job_id):
        return self.http.get(f"/jobs/{job_id}", params={"wait": PATIENCE - 10}).json()


def new_name():
    return f"m-{uuid.uuid4().hex[:8]}"


class Postgres:
    """A throw-away cluster. The user `distill` has the password `PASSWORD`."""

    PASSWORD = "p@ss/w0rd-of-the-tests"

    def __enter__(self):
        places = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        initdb = shutil.which(
            "initdb", path=os.pathsep.join([os.environ["PATH"], *map(str, places)])
        )
        if initdb is None:
            missing("PostgreSQL", "apt-get install postgresql")
        self._bin = Path(initdb).resolve().parent
        self._folder = Path(tempfile.mkdtemp(prefix="gp-distill-postgres-"))
        self.sockets = self._folder
        self._as = {"cwd": self._folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            self._as["user"] = "nobody"
            shutil.chown(self._folder, "nobody")
        self.port = free_port()
        (self._folder / "password").write_text(self.PASSWORD)
        self._run(
            "initdb",
            "-U",
            "distill",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        places = f"-c listen_addresses=127.0.0.1 -c unix_socket_directories={self.sockets}"
        options = f"-p {self.port} {places} -F"
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", options)
        pid = (self._folder / "data/postmaster.pid").read_text().split()[0]
        self._server = psutil.Process(int(pid))

    def stop(self):
        """As in a crash, so that the next start recovers from the log."""
        with suppress(psutil.NoSuchProcess):
            self._server.send_signal(signal.SIGQUIT)
        until(lambda: is_gone(self._server))
        (self._folder / "data/postmaster.pid").unlink(missing_ok=True)

    def fill_disk(self):
        """Until the next start, no process of the server can write to a file."""
        for process in (self._server, *self._server.children()):
            done = subprocess.run(["prlimit", f"--pid={process.pid}", "--fsize=1:"], **self._as)
            assert done.returncode == 0 or is_gone(process)

    @contextmanager
    def frozen(self):
        """The kernel still takes connections and acknowledges packets, but nothing answers."""
        self._server.suspend()  # First, so that it starts no more children.
        until(lambda: self._server.status() == psutil.STATUS_STOPPED)
        family = [*self._server.children(), self._server]
        try:
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def tool(self, program, *arguments):
        subprocess.run([self._bin / program, *arguments], check=True)

    @contextmanager
    def database(self, name="distill", clauses=""):
        """The address of an empty database, made with these clauses of CREATE DATABASE."""
        password = self.PASSWORD.replace("@", "%40").replace("/", "%2F")
        server = f"postgresql://distill:{password}@127.0.0.1:{self.port}"

        def execute(statement):
            with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
                connection.execute(statement)

        execute(f"CREATE DATABASE {name} {clauses}")
        try:
            yield f"{server}/{name}"
        finally:
            execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _run(self, program, *arguments):
        command = [self._bin / program, "-D", "data", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, **self._as)
        assert done.returncode == 0, done.stdout + done.stderr
