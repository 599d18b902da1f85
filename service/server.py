"""`gp-distill serve`, which runs the API and its workers.

A single API runs in this process. With several, this process only supervises, and each API runs as
`python -m service.server` on the socket that this process opened.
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

# At a stop, requests get the first period to finish, and those left are refused in the second.
# Together they fit in the 10 s that Docker allows.
_DRAIN_SECONDS = 5
_REFUSE_SECONDS = 1
_SIGNAL_POLL_SECONDS = 0.1  # The supervisor polls for signals, since a handler may take no lock.
# Clients drop an idle connection sooner than this, so none is closed just as it is used again.
_KEEP_ALIVE_SECONDS = 75
# A busy thread keeps the event loop waiting this long at most. Python's default is ten times this.
_SWITCH_SECONDS = 0.0005
_LISTENER = "GP_DISTILL_LISTENER"  # This variable gives an API process the socket's descriptor.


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
        # Uvicorn's own handler would raise the signal again, before the workers have been stopped.
        self.should_exit = True
        self._context.closes_at = min(self._context.closes_at, time.monotonic() + _DRAIN_SECONDS)

    def run_on(self, listener: socket.socket) -> None:
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.freeze()  # A full collection would otherwise walk all that was imported.
        with closing(self._context.helpers), threadpool_limits(1):
            self.run(sockets=[listener])


def serve(settings: Settings) -> None:
    with _listen(settings) as listener, closing(Catalog(settings)) as catalog:
        # Children read their settings from the environment, so pass on whatever a flag can set.
        flags = ("host", "port", "open", "workers", "api_processes")
        env = {f"DISTILL_{flag.upper()}": str(getattr(settings, flag)) for flag in flags}
        env["DISTILL_DATABASE"] = settings.database_url
        worker = Role(
            "worker", "service.jobs.worker", env, on_crash=partial(_mark_stopped, catalog.database)
        )

        @contextmanager
        def supervising(*roles: Role) -> Iterator[None]:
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
            with server.capture_signals(), supervising():
                server.run_on(listener)
            return
        signals: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, _: signals.append(number))
        with tempfile.TemporaryDirectory(
            prefix="gp-distill-", ignore_cleanup_errors=True
        ) as shared:
            api_env = env | {SHARED_FOLDER: shared, _LISTENER: str(listener.fileno())}
            api = Role("api", "service.server", api_env, descriptors=[listener.fileno()])
            with supervising(*[api] * settings.api_processes):
                while not signals:
                    time.sleep(_SIGNAL_POLL_SECONDS)


def _mark_stopped(database: Database, worker: str) -> None:
    with suppress(Unavailable), database.write() as connection:
        workers.mark_stopped(connection, worker)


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
    exposures = [] if loopback else [f"--host: at {settings.host}"]
    for name in ("allowed_hosts", "allowed_origins", "root_path"):
        if getattr(settings, name):
            exposures.append(f"DISTILL_{name.upper()}: through a proxy,")
    if exposures:
        raise InvalidInput(
            f"{exposures[0]} other machines could use and delete every model; set DISTILL_TOKEN, "
            "or pass --open if that is what you want"
        )


def _run_supervised(name: str) -> None:
    """Run one of several API processes, on the socket that the supervisor opened."""
    shared = Path(os.environ[SHARED_FOLDER])
    told_to_stop = threading.Event()

    def stop() -> None:
        told_to_stop.set()
        os.kill(os.getpid(), signal.SIGTERM)

    supervisor.attach(stop)
    settings = Settings.load()
    logs.configure(settings.log_level, settings.log_format)
    try:
        catalog = Catalog(settings)
    except DistillError as error:
        log.error("api=%s cannot start: %s", name, error)
        sys.exit(1)
    with closing(catalog), socket.socket(fileno=int(os.environ[_LISTENER])) as listener:
        log.info("api=%s is answering", name)
        _Server(Context(settings, catalog, shared)).run_on(listener)
    if told_to_stop.is_set():
        # All API processes are stopping, and a killed supervisor cannot remove the folder.
        shutil.rmtree(shared, ignore_errors=True)


if __name__ == "__main__":
    _run_supervised(sys.argv[1])
