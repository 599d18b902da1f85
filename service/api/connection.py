"""A protocol between each socket and Uvicorn, for two things that an ASGI application cannot do.

Uvicorn waits indefinitely for a request's head (its request line and headers), however long that
grows. And its httptools parser drops the body of a request with an `Upgrade` header, which Java's
client and `curl --http2` send. So each head is buffered here up to a limit, and passed on without
that header, which HTTP lets a server ignore.
"""

import asyncio
import re
from typing import Any, cast

import httptools
import orjson
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from service.api.traffic import STATE_KEY, Caller, Traffic

_MAX_HEAD_BYTES = 2**17  # This is twice the longest URL that Uvicorn accepts.
_UPGRADE = re.compile(rb"\r\nupgrade:[^\r]*", re.IGNORECASE)
_HEAD_TOO_LONG_RESPONSE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\n%s\r\n\r\n%s"
    % (
        b"content-type: application/json",
        orjson.dumps(
            {
                "error": "the URL and headers are too long; send many points by POST",
                "code": "too_large",
            }
        ),
    )
)


class Connection(asyncio.Protocol):
    """Wraps Uvicorn's protocol, and runs a second HTTP parser to see where requests begin and end.

    That parser calls the `on_*` methods.
    """

    # This is the start of a head that has not been passed to Uvicorn yet. It is None while Uvicorn
    # is in the middle of a request.
    _buffered: bytes | None

    def __init__(self, traffic: Traffic, *, app_state: dict[str, Any], **arguments: Any) -> None:
        self._callers = traffic.callers
        self._caller = Caller()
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
        del self._parser  # The parser refers to this object, so this breaks a reference cycle.

    def pause_writing(self) -> None:
        self._uvicorn.pause_writing()

    def resume_writing(self) -> None:
        self._uvicorn.resume_writing()

    def data_received(self, data: bytes) -> None:
        self._caller.bytes_moved += len(data)
        self._completed_heads = 0
        buffered = self._buffered
        whole = buffered + data if buffered else data
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            self._in_head = False  # Uvicorn will meet the same error, and answer 400.
        except httptools.HttpParserUpgrade as upgrade:
            self._reparse_without_upgrade(whole, len(whole) - len(data) + upgrade.args[0])
            return
        unfinished = self._in_head and not self._completed_heads
        if unfinished:
            self._head_bytes += len(data)
        if self._head_bytes > _MAX_HEAD_BYTES:
            self._transport.write(_HEAD_TOO_LONG_RESPONSE)
            self._transport.close()
        elif unfinished and buffered is not None:
            self._buffered = whole
        else:
            self._buffered = None if self._caller.sending else b""
            self._uvicorn.data_received(whole)

    def on_message_begin(self) -> None:
        self._caller.sending = self._in_head = True
        self._head_bytes = 0

    def on_headers_complete(self) -> None:
        self._in_head = False
        self._completed_heads += 1

    def on_message_complete(self) -> None:
        self._caller.sending = False
        self._caller.lag = 0.0

    def _reparse_without_upgrade(self, data: bytes, head_end: int) -> None:
        """Parse the request in `data` again without its `Upgrade` header, or else disconnect."""
        head, offers = _UPGRADE.subn(b"", data[:head_end])
        if offers and self._buffered is not None and self._completed_heads == 1:
            self._start_parsing()
            self.data_received(head + data[head_end:])
        else:
            self._caller.disconnect("it asked for a tunnel, or pipelined an upgrade")

    def _start_parsing(self) -> None:
        self._parser = httptools.HttpRequestParser(self)
        self._buffered = b""
        self._in_head = False
        self._head_bytes = 0
        self._completed_heads = 0  # This counts the heads that ended in the latest chunk of data.
