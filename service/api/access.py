"""Who may call. These checks come before any route, and before any of the body is read."""

import hmac
import ipaddress
import socket
from functools import lru_cache

from starlette.types import ASGIApp, Receive, Scope, Send

from distill.errors import DistillError
from distill.records import brief
from service.api.errors import refusal
from service.errors import Forbidden, Unauthorized
from service.settings import Settings

PROBES = frozenset({"/health", "/ready", "/v2/health/live", "/v2/health/ready"})


class Access:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._token = settings.token and settings.token.get_secret_value().encode()
        self._origins = {origin.rstrip("/") for origin in settings.allowed_origins}
        own = ("localhost", socket.gethostname().lower(), settings.host.lower())
        self._hosts = {*own, *settings.allowed_hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            try:
                self._check(scope["path"], dict(scope["headers"]))
            except DistillError as error:
                app = refusal(error)
        await app(scope, receive, send)

    def _check(self, path: str, headers: dict[bytes, bytes]) -> None:
        # A web page can point a name of its own at this address, but cannot hide that name.
        host = headers.get(b"host", b"localhost").decode("latin-1").lower()
        name = _dns_name(host)
        if name is not None and name not in self._hosts and "*" not in self._hosts:
            raise Forbidden(
                f"Host: {brief(host)} is not a name of this service; if it should be, add it to "
                "DISTILL_ALLOWED_HOSTS",
                code="foreign_host",
            )
        if b"origin" in headers:
            origin = headers[b"origin"].decode("latin-1").lower()
            if origin not in (f"http://{host}", f"https://{host}", *self._origins):
                raise Forbidden(
                    f"Origin: pages from {brief(origin)} may not call this service; if they "
                    "should, add it to DISTILL_ALLOWED_ORIGINS",
                    code="foreign_origin",
                )
        if self._token and path not in PROBES:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer":
                raise Unauthorized("Authorization: this service needs `Bearer TOKEN`")
            if not hmac.compare_digest(given.strip(), self._token):
                raise Unauthorized("Authorization: the token is wrong")


@lru_cache(maxsize=64)
def _dns_name(host: str) -> str | None:
    """A `Host` header without its port, or None if it is an IP address."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name.removesuffix(".")
    return None
