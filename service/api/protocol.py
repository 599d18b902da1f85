"""Uvicorn's HTTP protocol, with a short cut for small predictions from a model that is warm.

A task, its ASGI messages and a second write cost as much as the prediction itself. So a request
that may be one is held back until it is whole. Whatever the short cut then cannot answer with a
200, refusals included, is handed to Uvicorn as if it had just come.
"""

import re
import time
from typing import Any, NamedTuple

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from service.api.context import SMALL_BYTES
from service.api.front import Front
from service.api.routes.inference import INFER_ROUTE
from service.api.tensors import HEADER_LENGTH

_QUERY = b"/predict?"
_INFER = re.compile(rb"/v2/models/([\w.-]+)/infer")
_UNUSUAL = frozenset({b"transfer-encoding", b"content-encoding", b"upgrade", b"expect"})
_HEADER_LENGTH = HEADER_LENGTH.lower().encode()
_ANSWER = b"HTTP/1.1 200 OK\r\n%scontent-length: %d\r\ncontent-type: %s\r\n\r\n%s"


class _Held(NamedTuple):
    method: str
    route: str
    kind: str
    headers: dict[bytes, bytes]
    pieces: list[bytes]
    details: dict[str, Any]


class Protocol(HttpToolsProtocol):
    _held: _Held | None = None

    def on_headers_complete(self) -> None:
        self._held = self._candidate()
        if self._held is None:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._held is None:
            super().on_body(body)
        else:
            self._held.pieces.append(body)

    def on_message_complete(self) -> None:
        held, self._held = self._held, None
        if held is None:
            super().on_message_complete()
        elif self._answer(held):
            self.on_response_complete()
        else:
            super().on_headers_complete()
            if held.method == "POST":
                super().on_body(b"".join(held.pieces))
            super().on_message_complete()

    def _candidate(self) -> _Held | None:
        url, method, headers = self.url, self.parser.get_method(), dict(self.headers)
        if not (
            self.parser.get_http_version() == "1.1"
            and self.parser.should_keep_alive()
            and _UNUSUAL.isdisjoint(headers)
            and (self.cycle is None or self.cycle.response_complete)
        ):
            return None
        length = int(headers.get(b"content-length", 0))
        if method == b"GET" and url.startswith(_QUERY) and not length and b"#" not in url:
            return _Held("GET", "/predict", "query", headers, [url[len(_QUERY) :]], {})
        if method != b"POST" or length > SMALL_BYTES:
            return None
        if url == b"/predict":
            return _Held("POST", "/predict", "json", headers, [], {})
        if match := _INFER.fullmatch(url):
            split = headers[_HEADER_LENGTH].decode("latin-1") if _HEADER_LENGTH in headers else None
            details = {"name": match[1].decode(), "version": None, "header_length": split}
            return _Held("POST", INFER_ROUTE, "infer", headers, [], details)
        return None

    def _answer(self, held: _Held) -> bool:
        start, front = time.perf_counter(), self.config.app
        assert isinstance(front, Front)
        if self.flow.write_paused or self.transport.is_closing():
            return False
        answer = front.at_once(held.headers, held.kind, b"".join(held.pieces), held.details)
        if answer is None:
            return False
        headers, media = self.server_state.default_headers, b"application/json"
        if answer.json_bytes is not None:
            headers = [*headers, (_HEADER_LENGTH, b"%d" % answer.json_bytes)]
            media = b"application/octet-stream"
        lines = b"".join([b"%s: %s\r\n" % header for header in headers])
        self.transport.write(_ANSWER % (lines, len(answer.body), media, answer.body))
        front.metrics.count_points(answer.points, answer.outside)
        front.metrics.count_request(held.method, held.route, 200, start)
        return True
