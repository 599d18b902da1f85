"""A real nginx with the example's configuration: TLS, another port and a path prefix."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

from tests.service.harness import ROOT, Process, Service, free_port, missing, until

MAIN = """daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
    access_log off; include site.conf;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t;
    scgi_temp_path t;
}"""


def is_listening(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


@contextmanager
def behind_nginx(folder, **settings):
    """A service's public address, and the certificate to trust."""
    nginx = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    if not (nginx and shutil.which("openssl")):
        missing("nginx or openssl", "apt-get install nginx-light openssl")
    port = free_port()
    names = "-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    files = "-keyout gp.example.org.key -out gp.example.org.crt"
    command = f"openssl req -x509 -newkey rsa:2048 -nodes {names} {files}"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    with Service(data=folder / "data", root_path="/gp/", open=True, **settings) as service:
        text = (ROOT / "examples/nginx.conf").read_text().replace("/etc/ssl", str(folder))
        text = text.replace("127.0.0.1:8000", service.url.removeprefix("http://"))
        (folder / "site.conf").write_text(text.replace("listen 443", f"listen 127.0.0.1:{port}"))
        (folder / "nginx.conf").write_text(MAIN)
        with Process([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"], os.environ):
            until(lambda: is_listening(port))
            yield f"https://127.0.0.1:{port}/gp", str(folder / "gp.example.org.crt")
