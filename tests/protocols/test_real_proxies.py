"""Behind a real nginx and a real HAProxy, from a loopback address that the server does not trust."""

import json
import socket
import subprocess
from contextlib import contextmanager

import pytest

from benchmarks.processes import free_port
from tests.cluster.backends import require
from tests.protocols.probing import Probe
from tests.protocols.tls.certificates import TlsProbe, client_context, write_certificate
from tests.support.server import wait_until
from tests.support.wire import TEXT, Wire, frame, open_websocket, post

pytestmark = pytest.mark.outside

CLIENT = "127.0.0.5"
TRUST = "--forwarded-allow-ips=127.0.0.1,unix"
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    map $http_upgrade $connection_upgrade { default upgrade; '' ''; }
    upstream app { server %(upstream)s; keepalive 4; }
    server {
        listen 127.0.0.1:%(port)d ssl;
        ssl_certificate cert.pem; ssl_certificate_key key.pem;
        location / {
            proxy_pass http://app;
            proxy_http_version 1.1;
            proxy_next_upstream off;
            proxy_set_header Host $http_host;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection $connection_upgrade;
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
            proxy_set_header X-Forwarded-Proto $scheme;
        }
    }
}
"""
HAPROXY = """
global
    maxconn 100
defaults
    timeout connect 20s
    timeout client 20s
    timeout server 20s
    retries 0
listen app
    bind 127.0.0.1:%(port)d
    %(mode)s
    server app %(upstream)s %(options)s
"""


class Front:
    def __init__(self, tls):
        self.port, self.tls = free_port(), tls

    def connect(self):
        sock = socket.create_connection(("127.0.0.1", self.port), 20, source_address=(CLIENT, 0))
        return client_context().wrap_socket(sock, server_hostname="localhost") if self.tls else sock

    @contextmanager
    def running(self, *command):
        def listens():
            assert process.poll() is None
            with socket.socket() as sock:
                return sock.connect_ex(("127.0.0.1", self.port)) == 0

        with subprocess.Popen(command) as process:
            try:
                wait_until(listens)
                yield
            finally:
                process.kill()


def check(server, front):
    """The address is the client's own, whatever it claims, before and after a reload."""
    question = post("/who", "X-Forwarded-For: 192.0.2.1", body=b"x")
    with Wire(front) as wire:
        before = wire.ask(question).json()
        server.command("reload")
        if not isinstance(server, TlsProbe):
            wait_until(lambda: wire.ask(question).json()["pid"] != before["pid"])
        after = wire.ask(question).json()
    for seen in before, after:
        assert (seen["client"][0], seen["scheme"]) == (CLIENT, "https" if front.tls else "http")
    with open_websocket(front, "/who_by_websocket") as wire:
        seen = json.loads(wire.frame()[1])
        assert (seen["client"][0], seen["scheme"]) == (CLIENT, "wss" if front.tls else "ws")
        wire.send(frame(TEXT, b"hello"))
        assert wire.frame() == (TEXT, b"hello")
    return after


@pytest.mark.parametrize("bind", ["127.0.0.1:0", "unix:{}/app"])
def test_nginx(folder, bind):
    nginx, front = require("nginx", "/usr/sbin/nginx"), Front(tls=True)
    write_certificate(folder)
    with Probe(TRUST, bind=bind.format(folder)) as server:
        (folder / "conf").write_text(NGINX % {"upstream": server.addresses[0], "port": front.port})
        with front.running(nginx, "-p", folder, "-c", folder / "conf"):
            check(server, front)


@pytest.mark.parametrize(
    ("mode", "options", "flag", "tls"),
    [
        ("mode tcp", "send-proxy", "--proxy-protocol", False),
        ("mode tcp", "send-proxy-v2 proxy-v2-options crc32c", "--proxy-protocol", False),
        ("mode tcp", "send-proxy-v2", "--proxy-protocol", True),
        ("mode http\n    option forwardfor", "proto h2 ws h1", "--http2", False),
    ],
    ids=["v1", "v2", "v2 before TLS", "HTTP/2"],
)
def test_haproxy(folder, mode, options, flag, tls):
    haproxy, front = require("haproxy", "/usr/sbin/haproxy"), Front(tls)
    with TlsProbe(folder, TRUST, flag) if tls else Probe(TRUST, flag) as server:
        values = {"upstream": server.addresses[0], "port": front.port, "mode": mode, "options": options}
        (folder / "conf").write_text(HAPROXY % values)
        with front.running(haproxy, "-db", "-f", folder / "conf"):
            assert check(server, front)["http_version"] == ("2" if flag == "--http2" else "1.1")
