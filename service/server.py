"""`gp-distill serve`: the API, and its workers beside it.

With one API process, it is this one. With more, this one only supervises, and each of them is
`python -m service.server` on the socket that this one opened.
"""

import gc
import ipaddress
import logging
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import FrameType

import uvicorn
from threadpoolctl import threadpool_limits

from distill.errors import DistillError, InvalidInput
from service import logs
from service.api.app import create_app
from service.api.connection import Connection
from service.api.context import Context
from service.api.metrics import SHARED_FOLDER
from service.errors import Unavailable
from service.jobs.catalog import Catalog
from service.processes import supervisor
from service.processes.supervisor import Role, Supervisor
from service.settings import Settings
from service.storage import workers
from service.storage.database import Database

log = logging.getLogger("service.server")

# For requests to finish, and then to refuse those left, within the 10 s that Docker allows.
_DRAIN_SECONDS, _REFUSE_SECONDS = 5, 1
_SIGNAL_SECONDS = 0.1  # How soon a supervisor acts on a signal; its handler may take no lock.
# Longer than clients keep an idle connection, so that none is closed just as it is used again.
_KEEP_ALIVE_SECONDS = 75
# The longest that a busy thread keeps the event loop waiting. Python's own is ten times this.
_SWITCH_SECONDS = 0.0005
_LISTENER = "GP_DISTILL_LISTENER"


class _Server(uvicorn.Server):
    def __init__(self, context: Context) -> None:
        config = uvicorn.Config(
            create_app(context),
            http=partial(Connection, context.traffic),  # type: ignore[arg-type]
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="none",
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS + _REFUSE_SECONDS,
        )
        super().__init__(config)
        self._context = context

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # Uvicorn's own would raise the signal again, before the workers have been stopped.
        self.should_exit = True
        self._context.closes_at = min(self._context.closes_at, time.monotonic() + _DRAIN_SECONDS)

    def answer_at(self, listener: socket.socket) -> None:
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.freeze()  # A full collection would otherwise walk all that was imported.
        with closing(self._context.helpers), threadpool_limits(1):
            self.run(sockets=[listener])


def serve(settings: Settings) -> None:
    with _listen(settings) as listener, closing(Catalog(settings)) as catalog:
        # All that a flag can have set, and that would otherwise be read from the environment.
        flags = ("host", "port", "open", "workers", "api_processes")
        env = {f"DISTILL_{flag.upper()}": str(getattr(settings, flag)) for flag in flags}
        env["DISTILL_DATABASE"] = settings.database_url
        worker = Role("worker", "service.jobs.worker", env, bury=partial(_retire, catalog.database))

        @contextmanager
        def running(*roles: Role) -> Iterator[None]:
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            port = listener.getsockname()[1]
            with Supervisor(
                [*roles, *[worker] * settings.workers], settings.worker_timeout_seconds
            ):
                log.info("serving %s at http://%s:%d", catalog.database, host, port)
                log.info("open that address in a browser; /docs describes the routes")
                yield

        if settings.api_processes == 1:
            server = _Server(Context(settings, catalog))
            with server.capture_signals(), running():
                server.answer_at(listener)
            return
        signals: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, _: signals.append(number))
        with tempfile.TemporaryDirectory(
            prefix="gp-distill-", ignore_cleanup_errors=True
        ) as shared:
            own = {SHARED_FOLDER: shared, _LISTENER: str(listener.fileno())}
            api = Role("api", "service.server", env | own, [listener.fileno()])
            with running(*[api] * settings.api_processes):
                while not signals:
                    time.sleep(_SIGNAL_SECONDS)


def _retire(database: Database, worker: str) -> None:
    with suppress(Unavailable), database.write() as connection:
        workers.retire(connection, worker)


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        address = socket.getaddrinfo(settings.host, settings.port, family, socket.SOCK_STREAM)[0][4]
        _require_token_if_reachable(settings, ipaddress.ip_address(address[0]).is_loopback)
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise DistillError(
            f"cannot listen at {settings.host}, port {settings.port} ({error}); choose another "
            "with --host or --port"
        ) from None


def _require_token_if_reachable(settings: Settings, loopback: bool) -> None:
    """Refuse to serve other machines, directly or through a proxy, without a token or `open`."""
    if settings.token or settings.open:
        return
    ways_in = [] if loopback else [f"--host: at {settings.host}"]
    for name in ("allowed_hosts", "allowed_origins", "root_path"):
        if getattr(settings, name):
            ways_in.append(f"DISTILL_{name.upper()}: through a proxy,")
    if ways_in:
        raise InvalidInput(
            f"{ways_in[0]} other machines could use and delete every model; set DISTILL_TOKEN, or "
            "pass --open if that is what you want"
        )


def _run_supervised(name: str) -> None:
    shared, let_go = Path(os.environ[SHARED_FOLDER]), threading.Event()

    def stop() -> None:
        let_go.set()
        os.kill(os.getpid(), signal.SIGTERM)

    supervisor.supervised(stop)
    settings = Settings.load()
    logs.configure(settings.log_level, settings.log_format)
    try:
        catalog = Catalog(settings)
    except DistillError as error:
        log.error("api=%s cannot start: %s", name, error)
        sys.exit(1)
    with closing(catalog), socket.socket(fileno=int(os.environ[_LISTENER])) as listener:
        log.info("api=%s is answering", name)
        _Server(Context(settings, catalog, shared)).answer_at(listener)
    if let_go.is_set():  # All are stopping, and a supervisor that was killed cannot do this.
        shutil.rmtree(shared, ignore_errors=True)


if __name__ == "__main__":
    _run_supervised(sys.argv[1])
