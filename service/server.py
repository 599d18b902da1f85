"""`gp-distill serve`: the API in this process, and its workers beside it."""

import ipaddress
import logging
import socket
from contextlib import closing
from types import FrameType

import uvicorn

from distill.errors import DistillError, InvalidInput
from service.api.app import create_app
from service.api.context import Context
from service.jobs.catalog import Catalog
from service.jobs.supervisor import Supervisor
from service.settings import Settings

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 5
# Longer than clients keep an idle connection, so that none is closed just as it is used again.
_KEEP_ALIVE_SECONDS = 75


class _Server(uvicorn.Server):
    def __init__(self, context: Context) -> None:
        config = uvicorn.Config(
            create_app(context),
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="none",
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        super().__init__(config)
        self._context = context

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # Uvicorn's own would raise the signal again, before the workers have been stopped.
        self.should_exit = self._context.closing = True


def serve(settings: Settings) -> None:
    with _listen(settings) as listener, closing(Catalog(settings)) as catalog:
        server = _Server(Context(settings, catalog))
        supervisor = Supervisor(settings, catalog.database)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        with server.capture_signals():
            supervisor.start()
            log.info(
                "serving %s at http://%s:%d", catalog.database, host, listener.getsockname()[1]
            )
            try:
                server.run(sockets=[listener])
            finally:
                supervisor.stop()


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        address = socket.getaddrinfo(settings.host, settings.port, family, socket.SOCK_STREAM)[0][4]
        if not (ipaddress.ip_address(address[0]).is_loopback or settings.token or settings.open):
            raise InvalidInput(
                f"--host: at {settings.host} other machines could use and delete every model; set "
                "DISTILL_TOKEN, or pass --open if that is what you want"
            )
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise DistillError(
            f"cannot listen at {settings.host}, port {settings.port} ({error}); choose another "
            "with --host or --port"
        ) from None
