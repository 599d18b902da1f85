"""Sends the client's requests: JSON encoding, timeouts, retries, and errors as exceptions."""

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

# A running service accepts a connection at once, however long its answers take.
_CONNECT_SECONDS = 10
# The pause doubles with each retry, so three retries outlast a restart of about two seconds.
_FIRST_PAUSE_SECONDS = 0.25
# These statuses mean a full queue, an outage, or a proxy that cannot reach the service.
_RETRYABLE_STATUSES = (429, 502, 503, 504)
_ERRORS_BY_STATUS = {400: InvalidInput, 413: errors.TooLarge, 422: InvalidInput}


class _JsonObject(dict[str, Any]):
    """The JSON object in a response.

    A body that is not an object, or that lacks a field which is read, must come from a program
    other than gp-distill, and raises the error `unexpected_answer`.
    """

    def __init__(self, response: httpx.Response) -> None:
        try:
            content = orjson.loads(response.content)
        except orjson.JSONDecodeError:
            content = None
        if not isinstance(content, dict):
            raise _unexpected_answer(response)
        super().__init__(content)
        self._response = response

    def __missing__(self, key: str) -> NoReturn:
        raise _unexpected_answer(self._response)


class Download(NamedTuple):
    """A downloaded file, and the warnings from its `Model-Warnings` header."""

    content: bytes
    warnings: list[str]


class Transport:
    """A pool of connections to one service."""

    def __init__(self, url: str, token: str, *, timeout: float, retries: int) -> None:
        if not (token.isascii() and token.isprintable()):
            raise InvalidInput("token: expected printable ASCII")
        address = _parse_url(url)
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._timeout = timeout
        self._retries = retries
        try:
            # With a transport of its own, httpx ignores the environment's proxies. A proxy could
            # not reach this machine's loopback, and would be handed the token and the rows.
            direct = httpx.HTTPTransport() if _is_local(address.host) else None
            self._http = httpx.Client(base_url=address, headers=headers, transport=direct)
        except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
            message = f"the environment's proxy or certificates cannot be used ({error})"
            raise InvalidInput(message) from None
        # The finalizer also closes the connections of a client that is dropped without `close`.
        self.close = weakref.finalize(self, self._http.close)

    def pages(self, path: str, key: str, **params: Any) -> Iterator[Any]:
        """Yield the items under `key` from every page of a paginated list."""
        while True:
            page = self.call("GET", path, params=params)
            params["after"] = page["next"]
            yield from page[key]
            if params["after"] is None:
                return

    def fetch(self, path: str, **params: Any) -> Download:
        """Download one of a version's files."""
        response = self._request("GET", path, params=params)
        if "Model-Version" not in response.headers:
            raise _unexpected_answer(response)
        try:
            return Download(
                response.content, orjson.loads(response.headers.get("Model-Warnings", "[]"))
            )
        except ValueError:
            raise _unexpected_answer(response) from None

    def send_file(self, path: str, source: FilePath, **request: Any) -> Any:
        """POST the file at `source` as the `file` of a form, and return the JSON answer."""
        try:
            with Path(source).open("rb") as file:
                name = Path(source).name.encode(errors="replace").decode()
                # A pipe can be read only once, so it is kept in memory for retries.
                content = file if file.seekable() else file.read()
                return self.call("POST", path, files={"file": (name, content)}, **request)
        except OSError as error:
            raise InvalidInput(
                f"cannot read {source}: {error.strerror}", code="file_error"
            ) from None

    def call(
        self, method: str, path: str, body: Mapping[str, Any] | None = None, **request: Any
    ) -> Any:
        """Send a request, with `body` as JSON if given, and return the JSON answer or None."""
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
        retryable: bool | None = None,
        extra_seconds: float = 0,
        **request: Any,
    ) -> httpx.Response:
        """Send a request, and return its response or raise its error.

        Args:
            safe: whether the request may be retried. By default, a GET or a request with an
                idempotency key may be.
            extra_seconds: added to the timeout, for a request that asks the service to wait.
        """
        if retryable is None:
            retryable = method == "GET" or "Idempotency-Key" in request.get("headers", {})
        request["params"] = without_none(request.get("params", {}))
        timeout = httpx.Timeout(
            self._timeout + extra_seconds, connect=min(self._timeout, _CONNECT_SECONDS)
        )
        tries = 0
        while True:
            is_last_try = not retryable or tries >= self._retries
            pause = _FIRST_PAUSE_SECONDS * 2**tries
            try:
                response = self._http.request(method, path, timeout=timeout, **request)
            except (UnicodeEncodeError, httpx.InvalidURL) as error:
                raise InvalidInput(f"a name or a value cannot be sent ({error})") from None
            except httpx.RequestError as error:
                # A service that is slow to answer is not helped by being asked again.
                timed_out = isinstance(error, httpx.ReadTimeout)
                if is_last_try or timed_out:
                    raise DistillError(
                        f"no answer from {self._http.base_url.netloc.decode()} ({error}); is "
                        "`gp-distill serve` running there?",
                        code="timeout" if timed_out else "unreachable",
                    ) from error
            else:
                if response.is_success:
                    return response
                if is_last_try or response.status_code not in _RETRYABLE_STATUSES:
                    raise _error_from(response)
                if (retry_after := response.headers.get("Retry-After", "")).isdigit():
                    pause = min(int(retry_after), self._timeout)
            time.sleep(pause)
            tries += 1


def route(*parts: object) -> str:
    """Join `parts` into a URL path, in which each is exactly one segment."""
    if empty := [part for part in parts if part in ("", ".", "..")]:
        raise InvalidInput(f"expected a name or an id, got {empty[0]!r}")
    # A slash is quoted twice, since the server decodes the path before it splits it.
    texts = (str(part).replace("/", "%2F") for part in parts)
    return "".join("/" + quote(text, safe="", errors="replace") for text in texts)


def idempotency_header(key: str | None) -> dict[str, str]:
    """Return an `Idempotency-Key` header with `key`, or with a random key if it is None."""
    return {"Idempotency-Key": uuid.uuid4().hex if key is None else quote(key)}


def without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def dumps(value: Any) -> bytes:
    """Encode `value` as JSON. It may hold arrays, tensors, pandas objects and dates."""
    try:
        text = orjson.dumps(value, default=_to_builtin)
        # orjson writes NaN and infinity as null, which can mean "the default".
        return (
            orjson.dumps(_with_non_finite_words(value), default=_to_builtin)
            if b"null" in text
            else text
        )
    except (TypeError, ValueError) as error:
        raise InvalidInput(
            f"cannot be sent as JSON ({error}). A trained GP becomes a spec through "
            "distill.from_sklearn, from_gpytorch or from_botorch"
        ) from None


def _with_non_finite_words(value: Any) -> Any:
    """Return `value` with NaN and infinity as the JSON words `NaN` and `Infinity`.

    The service then refuses such a number, and names the field that holds it.
    """
    match value:
        case float() if not math.isfinite(value):
            word = "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
            return orjson.Fragment(word)
        case float() | int() | str() | None:
            return value
        case dict():
            return {key: _with_non_finite_words(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(_with_non_finite_words, value))
    return _with_non_finite_words(_to_builtin(value))


def _to_builtin(value: Any) -> Any:
    """Convert one object that orjson does not know to something that it does."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "M":
        return value.astype("datetime64[us]").astype(str).tolist()
    for method in ("tolist", "to_numpy", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"unexpected {type(value).__name__}")


def _parse_url(url: str) -> httpx.URL:
    """Parse the service's URL, and raise unless it is a usable HTTP address."""
    with suppress(httpx.InvalidURL, TypeError, UnicodeError):
        address = httpx.URL(url)
        # The socket library encodes the host this way, and httpx lets its error through.
        host = address.raw_host.decode().encode("idna")
        if address.scheme in ("http", "https") and host and 0 <= (address.port or 0) < 2**16:
            return address
    raise InvalidInput(f"url: expected http://HOST:PORT, got {brief(url)}")


def _is_local(host: str) -> bool:
    """Return whether `host` is a loopback address, or the address 0.0.0.0 that `serve` may log."""
    if host.removesuffix(".").rpartition(".")[2] == "localhost":
        return True
    try:
        # The socket library also knows the short spellings, such as 127.1.
        address = ipaddress.ip_address(host if ":" in host else socket.inet_aton(host))
    except (OSError, ValueError):
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _error_from(response: httpx.Response) -> DistillError:
    """Return the exception that corresponds to an error response."""
    match _JsonObject(response):
        case {"error": str(message), "code": errors.UnsupportedModel.code}:
            return errors.UnsupportedModel(message)
        case {"error": str(message), "code": str(code)}:
            return _ERRORS_BY_STATUS.get(response.status_code, DistillError)(message, code=code)
    return _unexpected_answer(response)


def _unexpected_answer(response: httpx.Response) -> DistillError:
    return DistillError(
        f"{response.url.netloc.decode()} does not answer as gp-distill does: status "
        f"{response.status_code}, {brief(response.text)}",
        code="unexpected_answer",
    )
