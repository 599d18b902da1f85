"""What stands between a socket and Uvicorn, for two things that no ASGI application can do.

Uvicorn waits for a request's head for ever, however long it grows. And its quick parser drops the
body of a request that offers an `Upgrade`, as Java's client and `curl --http2` do. So heads are
gathered here, and passed on without that offer, which HTTP lets a server ignore.
"""

import asyncio
import re
from typing import Any, cast

import httptools
import orjson
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from service.api.traffic import STATE_KEY, Caller, Traffic

_HEAD_BYTES = 2**17  # Twice the longest URL that Uvicorn takes.
_UPGRADE = re.compile(rb"\r\nupgrade:[^\r]*", re.IGNORECASE)
_TOO_LONG = b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\n%s\r\n\r\n%s" % (
    b"content-type: application/json",
    orjson.dumps(
        {"error": "the URL and headers are too long; send many points by POST", "code": "too_large"}
    ),
)


class Connection(asyncio.Protocol):
    """A parser of its own tells it where requests begin and end; the rest is Uvicorn's."""

    # The start of a head that Uvicorn has not seen. None while Uvicorn is within a request.
    _gathered: bytes | None

    def __init__(self, traffic: Traffic, *, app_state: dict[str, Any], **arguments: Any) -> None:
        self._callers, self._caller = traffic.callers, Caller()
        self._uvicorn = HttpToolsProtocol(
            app_state={**app_state, STATE_KEY: self._caller}, **arguments
        )
        self._start_parsing()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = self._caller.transport = cast(asyncio.Transport, transport)
        self._callers.add(self._caller)
        self._uvicorn.connection_made(self._transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._caller.transport = None
        self._callers.discard(self._caller)
        self._uvicorn.connection_lost(error)
        del self._parser  # It refers back to this object.

    def pause_writing(self) -> None:
        self._uvicorn.pause_writing()

    def resume_writing(self) -> None:
        self._uvicorn.resume_writing()

    def data_received(self, data: bytes) -> None:
        self._caller.moved += len(data)
        gathered, self._heads = self._gathered, 0
        whole = gathered + data if gathered else data
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            self._in_head = False  # Uvicorn meets it too, and answers 400.
        except httptools.HttpParserUpgrade as upgrade:
            self._again_without_upgrade(whole, len(whole) - len(data) + upgrade.args[0])
            return
        unfinished = self._in_head and not self._heads
        self._head_bytes += unfinished * len(data)
        if self._head_bytes > _HEAD_BYTES:
            self._transport.write(_TOO_LONG)
            self._transport.close()
        elif unfinished and gathered is not None:
            self._gathered = whole
        else:
            self._gathered = None if self._caller.sending else b""
            self._uvicorn.data_received(whole)

    def on_message_begin(self) -> None:
        self._caller.sending = self._in_head = True
        self._head_bytes = 0

    def on_headers_complete(self) -> None:
        self._in_head = False
        self._heads += 1

    def on_message_complete(self) -> None:
        self._caller.sending, self._caller.lag = False, 0.0

    def _again_without_upgrade(self, data: bytes, head_end: int) -> None:
        head, offers = _UPGRADE.subn(b"", data[:head_end])
        if offers and self._gathered is not None and self._heads == 1:
            self._start_parsing()
            self.data_received(head + data[head_end:])
        else:
            self._caller.cut_off("it asked for a tunnel, or pipelined an upgrade")

    def _start_parsing(self) -> None:
        self._parser = httptools.HttpRequestParser(self)
        self._gathered = b""
        self._in_head, self._head_bytes, self._heads = False, 0, 0
