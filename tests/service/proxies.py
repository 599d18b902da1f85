"""What may stand between the service and PostgreSQL, on loopback: a network, and a pooler."""

import os
import select
import shutil
import socket
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.service.harness import Process, free_port, missing


class Relay:
    """Passes connections on to `port`, until they fall silent: open, but carrying nothing."""

    def __init__(self, port):
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._closing = threading.Event()
        self._generation = 0
        self._threads = [threading.Thread(target=self._accept)]
        # A connection falls silent when its client sends these bytes.
        self.silent_at = None

    def __enter__(self):
        self._threads[0].start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        for thread in self._threads:
            thread.join()

    def before(self, url):
        return url.replace(f":{self._target[1]}/", f":{self.port}/") + "?sslmode=disable"

    def fail_over(self):
        """The connections of today fall silent, and new ones work."""
        self._generation += 1

    def _accept(self):
        with self._listener:
            while not self._closing.is_set():
                if select.select([self._listener], [], [], 0.05)[0]:
                    client = self._listener.accept()[0]
                    self._threads.append(threading.Thread(target=self._carry, args=(client,)))
                    self._threads[-1].start()

    def _carry(self, client):
        generation = self._generation
        with client, suppress(OSError):
            with socket.create_connection(self._target) as server:
                other = {client: server, server: client}
                while not self._closing.is_set():
                    if not (ready := select.select(other, [], [], 0.05)[0]):
                        continue
                    if not (data := ready[0].recv(2**16)):
                        return
                    marked = ready[0] is client and self.silent_at and self.silent_at in data
                    if marked or generation != self._generation:
                        break
                    other[ready[0]].sendall(data)
            self._closing.wait()


@contextmanager
def pgbouncer(postgres, url, pool_size):
    """The address of `url`'s database in transaction mode, under another name and with no other.

    Each transaction gets the next of the server's connections, so that nothing works by luck.
    """
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        missing("PgBouncer", "apt-get install pgbouncer")
    server, _, name = url.rpartition("/")
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="gp-distill-pgbouncer-") as text:
        folder = Path(text)
        (folder / "users").write_text(f'"distill" "{postgres.PASSWORD}"\n')
        (folder / "ini").write_text(
            "[databases]\n"
            f"pooled = host=127.0.0.1 port={postgres.port} dbname={name}\n"
            "[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\n"
            f"pool_mode = transaction\ndefault_pool_size = {pool_size}\nserver_round_robin = 1\n"
            "log_connections = 0\nlog_disconnections = 0\n"
        )
        user = []
        if os.geteuid() == 0:  # PgBouncer refuses to run as root.
            user = ["--user=nobody"]
            for path in (folder, *folder.iterdir()):
                shutil.chown(path, "nobody")
        with Process([program, *user, folder / "ini"], None) as process:
            process.await_log("process up")
            yield server.replace(f":{postgres.port}", f":{port}") + "/pooled"
