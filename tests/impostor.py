"""A server on loopback that is not gp-distill."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


@contextmanager
def faulty(answer):
    """A server that gives each request to `answer`; None hangs up. Yields its address."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if (reply := answer(self, body)) is not None:
                self.send_response(reply[0])
                self.send_header("Retry-After", "0")
                self.end_headers()
                self.wfile.write(reply[1])

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()
