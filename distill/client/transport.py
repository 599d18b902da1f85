"""Requests on the wire: JSON, time-outs, retries, and refusals as exceptions."""

import ipaddress
import math
import socket
import time
import uuid
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn
from urllib.parse import quote

import httpx
import numpy as np
import orjson

from distill import errors
from distill.errors import DistillError, InvalidInput
from distill.formats.files import FilePath
from distill.records import brief

_CONNECT_SECONDS = 10  # A service that is there accepts at once, however long its answers take.
# It doubles, so that three retries span a restart's gap of two seconds.
_FIRST_PAUSE_SECONDS = 0.25
_WORTH_RETRYING = (429, 502, 503, 504)  # A full queue, an outage, or a proxy whose service is away.
_REFUSALS = {400: InvalidInput, 413: errors.TooLarge, 422: InvalidInput}


class _JsonObject(dict[str, Any]):
    """A JSON object. One that lacks a field is from some other program."""

    def __init__(self, response: httpx.Response) -> None:
        try:
            content = orjson.loads(response.content)
        except orjson.JSONDecodeError:
            content = None
        if not isinstance(content, dict):
            raise _not_ours(response)
        super().__init__(content)
        self._response = response

    def __missing__(self, key: str) -> NoReturn:
        raise _not_ours(self._response)


class Download(NamedTuple):
    content: bytes
    warnings: list[str]


class Transport:
    def __init__(self, url: str, token: str, *, timeout: float, retries: int) -> None:
        if not (token.isascii() and token.isprintable()):
            raise InvalidInput("token: expected printable ASCII")
        address, headers = _address(url), {"Authorization": f"Bearer {token}"} if token else {}
        self._timeout, self._retries = timeout, retries
        try:
            # With a transport of its own, httpx ignores the environment's proxies. A proxy could
            # not reach this machine's loopback, and would be handed the token and the rows.
            direct = httpx.HTTPTransport() if _is_this_machine(address.host) else None
            self._http = httpx.Client(base_url=address, headers=headers, transport=direct)
        except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
            message = f"the environment's proxy or certificates cannot be used ({error})"
            raise InvalidInput(message) from None
        self.close = weakref.finalize(self, self._http.close)  # Also for those who never call it.

    def pages(self, path: str, key: str, **params: Any) -> Iterator[Any]:
        while True:
            page = self.call("GET", path, params=params)
            params["after"] = page["next"]
            yield from page[key]
            if params["after"] is None:
                return

    def fetch(self, path: str, **params: Any) -> Download:
        """One of a version's files."""
        response = self._request("GET", path, params=params)
        if "Model-Version" not in response.headers:
            raise _not_ours(response)
        try:
            return Download(
                response.content, orjson.loads(response.headers.get("Model-Warnings", "[]"))
            )
        except ValueError:
            raise _not_ours(response) from None

    def send_file(self, path: str, source: FilePath, **request: Any) -> Any:
        try:
            with Path(source).open("rb") as file:
                name = Path(source).name.encode(errors="replace").decode()
                content = file if file.seekable() else file.read()  # A pipe can be read only once.
                return self.call("POST", path, files={"file": (name, content)}, **request)
        except OSError as error:
            raise InvalidInput(
                f"cannot read {source}: {error.strerror}", code="file_error"
            ) from None

    def call(
        self, method: str, path: str, body: Mapping[str, Any] | None = None, **request: Any
    ) -> Any:
        if body is not None:
            request["content"] = dumps(without_none(body))
            request["headers"] = {"Content-Type": "application/json", **request.get("headers", {})}
        response = self._request(method, path, **request)
        return None if response.status_code == httpx.codes.NO_CONTENT else _JsonObject(response)

    def _request(
        self,
        method: str,
        path: str,
        *,
        safe: bool | None = None,
        extra_seconds: float = 0,
        **request: Any,
    ) -> httpx.Response:
        if safe is None:
            safe = method == "GET" or "Idempotency-Key" in request.get("headers", {})
        request["params"] = without_none(request.get("params", {}))
        timeout = httpx.Timeout(
            self._timeout + extra_seconds, connect=min(self._timeout, _CONNECT_SECONDS)
        )
        tries = 0
        while True:
            last, pause = not safe or tries >= self._retries, _FIRST_PAUSE_SECONDS * 2**tries
            try:
                response = self._http.request(method, path, timeout=timeout, **request)
            except (UnicodeEncodeError, httpx.InvalidURL) as error:
                raise InvalidInput(f"a name or a value cannot be sent ({error})") from None
            except httpx.RequestError as error:
                # A service that is slow to answer is not helped by being asked again.
                slow = isinstance(error, httpx.ReadTimeout)
                if last or slow:
                    raise DistillError(
                        f"no answer from {self._http.base_url.netloc.decode()} ({error}); is "
                        "`gp-distill serve` running there?",
                        code="timeout" if slow else "unreachable",
                    ) from error
            else:
                if response.is_success:
                    return response
                if last or response.status_code not in _WORTH_RETRYING:
                    raise _refusal(response)
                if (asked := response.headers.get("Retry-After", "")).isdigit():
                    pause = min(int(asked), self._timeout)
            time.sleep(pause)
            tries += 1


def route(*parts: object) -> str:
    if empty := [part for part in parts if part in ("", ".", "..")]:
        raise InvalidInput(f"expected a name or an id, got {empty[0]!r}")
    # Quoted twice, since a server takes even a quoted slash for the end of a part.
    texts = (str(part).replace("/", "%2F") for part in parts)
    return "".join("/" + quote(text, safe="", errors="replace") for text in texts)


def keyed(key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": uuid.uuid4().hex if key is None else quote(key)}


def without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def dumps(value: Any) -> bytes:
    try:
        text = orjson.dumps(value, default=_plain)
        # orjson writes NaN and infinity as null, which can mean "the default".
        return orjson.dumps(_spelled_out(value), default=_plain) if b"null" in text else text
    except (TypeError, ValueError) as error:
        raise InvalidInput(
            f"cannot be sent as JSON ({error}). A trained GP becomes a spec through "
            "distill.from_sklearn, from_gpytorch or from_botorch"
        ) from None


def _spelled_out(value: Any) -> Any:
    """With NaN and infinity as words, which the service refuses by their place."""
    match value:
        case float() if not math.isfinite(value):
            word = "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
            return orjson.Fragment(word)
        case float() | int() | str() | None:
            return value
        case dict():
            return {key: _spelled_out(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(_spelled_out, value))
    return _spelled_out(_plain(value))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "M":
        return value.astype("datetime64[us]").astype(str).tolist()
    for method in ("tolist", "to_numpy", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"unexpected {type(value).__name__}")


def _address(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, TypeError, UnicodeError):
        address = httpx.URL(url)
        host = address.raw_host.decode().encode("idna")  # As the socket will, with no guard.
        if address.scheme in ("http", "https") and host and 0 <= (address.port or 0) < 2**16:
            return address
    raise InvalidInput(f"url: expected http://HOST:PORT, got {brief(url)}")


def _is_this_machine(host: str) -> bool:
    """Say whether `host` spells loopback, or the address 0.0.0.0 that `serve` may log."""
    if host.removesuffix(".").rpartition(".")[2] == "localhost":
        return True
    try:
        # The socket library also knows the short spellings, such as 127.1.
        address = ipaddress.ip_address(host if ":" in host else socket.inet_aton(host))
    except (OSError, ValueError):
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _refusal(response: httpx.Response) -> DistillError:
    match _JsonObject(response):
        case {"error": str(message), "code": errors.UnsupportedModel.code}:
            return errors.UnsupportedModel(message)
        case {"error": str(message), "code": str(code)}:
            return _REFUSALS.get(response.status_code, DistillError)(message, code=code)
    return _not_ours(response)


def _not_ours(response: httpx.Response) -> DistillError:
    return DistillError(
        f"{response.url.netloc.decode()} does not answer as gp-distill does: status "
        f"{response.status_code}, {brief(response.text)}",
        code="unexpected_answer",
    )
