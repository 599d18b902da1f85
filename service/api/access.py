"""Checks of a request's host, origin and token. They run before routing and reading the body."""

import hmac
import ipaddress
import socket
from functools import lru_cache

from pydantic import SecretStr

from distill.hosting import brief
from service.errors import Forbidden, Unauthorized
from service.page import assets
from service.settings import Settings

PROBES = frozenset({"/health", "/ready", "/v2/health/live", "/v2/health/ready"})


class Access:
    def __init__(self, settings: Settings) -> None:
        self._token = _token_bytes(settings.token)
        self._predict_token = _token_bytes(settings.predict_token)
        self._origins = {origin.rstrip("/") for origin in settings.allowed_origins}
        own_names = ("localhost", socket.gethostname().lower(), settings.host.lower())
        self._hosts = {*own_names, *settings.allowed_hosts}

    def check(self, path: str, headers: dict[bytes, bytes]) -> None:
        """Raise `Forbidden` or `Unauthorized` unless a request with these headers may go on."""
        # This stops DNS rebinding: a web page can point its own domain at this address, but its
        # requests then carry that domain in `Host`.
        host = headers.get(b"host", b"localhost").decode("latin-1").lower()
        name = _dns_name(host)
        if name is not None and name not in self._hosts and "*" not in self._hosts:
            raise Forbidden(
                f"Host: {brief(host)} is not a name of this service; if it should be, add it to "
                "DISTILL_ALLOWED_HOSTS",
                code="foreign_host",
            )
        # The page's own files are open to all, so that it can ask for the token or show an error.
        if path in assets.BY_PATH:
            return
        if b"origin" in headers:
            origin = headers[b"origin"].decode("latin-1").lower()
            if origin not in (f"http://{host}", f"https://{host}", *self._origins):
                raise Forbidden(
                    f"Origin: pages from {brief(origin)} may not call this service; if they "
                    "should, add it to DISTILL_ALLOWED_ORIGINS",
                    code="foreign_origin",
                )
        if self._token and path not in PROBES:
            self._check_token(path, headers.get(b"authorization", b""))

    def _check_token(self, path: str, authorization: bytes) -> None:
        scheme, _, given = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            raise Unauthorized("Authorization: this service needs `Bearer TOKEN`")
        if hmac.compare_digest(given.strip(), self._token):
            return
        if not (self._predict_token and hmac.compare_digest(given.strip(), self._predict_token)):
            raise Unauthorized("Authorization: the token is wrong")
        if not (path in ("/predict", "/sample", "/suggest", "/v2") or path.startswith("/v2/")):
            raise Forbidden(
                "Authorization: this token may only predict: /predict, /sample, /suggest and /v2",
                code="predict_only",
            )


def _token_bytes(token: SecretStr | None) -> bytes:
    return token.get_secret_value().encode() if token else b""


@lru_cache  # Parsing an address takes as long as a prediction does, so results are cached.
def _dns_name(host: str) -> str | None:
    """Return the host name in a `Host` header without its port, or None for an IP address."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name.removesuffix(".")
    return None
