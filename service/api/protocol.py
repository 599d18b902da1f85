"""Uvicorn's HTTP protocol, with a short cut for a small GET /predict on a model that is warm.

A task, its ASGI messages and a second write cost as much as the prediction itself. Whatever the
short cut does not answer with a 200, refusals included, goes the usual way.
"""

import time

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from service.api.front import Front

_ROUTE = b"/predict?"
_NEED_THE_USUAL_WAY = frozenset({b"content-length", b"transfer-encoding", b"upgrade", b"expect"})
_ANSWER = b"HTTP/1.1 200 OK\r\n%scontent-length: %d\r\ncontent-type: application/json\r\n\r\n%s"


class Protocol(HttpToolsProtocol):
    _answered = False

    def on_headers_complete(self) -> None:
        self._answered = self.url.startswith(_ROUTE) and self._answer_at_once()
        if not self._answered:
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if self._answered:
            self.on_response_complete()
        else:
            super().on_message_complete()

    def _answer_at_once(self) -> bool:
        start, headers, front = time.perf_counter(), dict(self.headers), self.config.app
        assert isinstance(front, Front)
        plain = (
            self.parser.get_method() == b"GET"
            and self.parser.get_http_version() == "1.1"
            and self.parser.should_keep_alive()
            and _NEED_THE_USUAL_WAY.isdisjoint(headers)
            and b"#" not in self.url
            and (self.cycle is None or self.cycle.response_complete)
            and not (self.flow.write_paused or self.transport.is_closing())
        )
        answer = front.predict_at_once(headers, self.url[len(_ROUTE) :]) if plain else None
        if answer is None:
            return False
        usual = b"".join([b"%s: %s\r\n" % pair for pair in self.server_state.default_headers])
        self.transport.write(_ANSWER % (usual, len(answer.body), answer.body))
        front.metrics.count_points(answer.points, answer.outside)
        front.metrics.count_request("GET", "/predict", 200, start)
        return True
