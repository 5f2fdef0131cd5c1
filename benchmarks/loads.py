"""The throughput loads. To add one, write its app in benchmarks/apps and give it an entry in LOADS."""

import http.client
import json
import socket
import ssl
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from benchmarks.apps import plain
from benchmarks.processes import HOST, Address, open_socket
from benchmarks.report import BEST_PEER, MeasurementError, Target
from benchmarks.wrk import CONNECTIONS, UNIQUE, Request


@dataclass(frozen=True)
class Load:
    label: str
    app: str
    request: Request = field(default_factory=Request)
    expected_body: bytes = plain.GREETING
    expected_headers: Mapping[str, str] = field(default_factory=dict)
    access_log: bool = False
    unix: bool = False
    connections: int = CONNECTIONS
    targets: Sequence[Target] = ()
    """Beside those that every load has."""

    def verify(self, address: Address, tls: bool = False) -> None:
        """Check one whole response, since wrk looks only at the status."""
        request = self.request
        sent = {name: value.replace(UNIQUE, "7") for name, value in request.headers.items()}
        with closing(http.client.HTTPConnection(HOST)) as connection:
            connection.sock = _connect(address, tls)
            try:
                connection.request(
                    request.method, request.path.replace(UNIQUE, "7"), request.body or None, sent
                )
                response = connection.getresponse()
                body = response.read()
            except http.client.HTTPException as error:
                raise MeasurementError(f"malformed response: {error!r}") from None
        headers = {name: response.getheader(name) for name in self.expected_headers}
        if (response.status, headers, body) != (200, self.expected_headers, self.expected_body):
            raise MeasurementError(f"wrong response: {response.status} {headers} {body[:80]!r}")


def _connect(address: Address, tls: bool) -> socket.socket:
    sock = open_socket(address, timeout=10)
    if not tls:
        return sock
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # The certificate is a throwaway.
    return context.wrap_socket(sock)


# Host makes twelve.
BROWSER_HEADERS = {
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0",
    "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "Accept-Language": "en-GB,en;q=0.9",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "Referer": "https://shop.example/catalogue?page=2",
    "Cookie": "sid=6f1c0e9a7b3d4c58a2e1f0b9d8c7a6e5; theme=dark; consent=1",
    "Cache-Control": "max-age=0",
    "Sec-Fetch-Dest": "document",
    "Sec-Fetch-Mode": "navigate",
    "Sec-Fetch-Site": "same-origin",
    "Upgrade-Insecure-Requests": "1",
}
PROXIED_HEADERS = dict(list(BROWSER_HEADERS.items())[:-1]) | {"X-Request-Id": f"7c9e6679-7425-40de-{UNIQUE}"}
COOKIES = "; ".join(
    [*(f"tracker{number}={'0123456789abcdef' * 16}" for number in range(15)), f"sid={UNIQUE}"]
)
# Requests still in flight at the end of a round are not counted. In a slow load, 64 would be a large share.
FEW_CONNECTIONS = 8
MESSAGE = b'{"message":"Hello, world!"}'
ORDER = json.dumps({"customer": 4711, "items": [{"sku": "A-17", "count": 2}], "note": "Ring twice"}).encode()

LOADS = {
    "hello": Load(
        "Plain ASGI hello",
        "plain:hello",
        targets=[
            Target("at least", 2.2, "uvicorn"),
            Target("at least", 2.75, "uvicorn"),
            Target("at least", 1, "h2corn"),
            Target("at least", 1.25, "h2corn"),
            Target("at least", 1.75, "granian"),
        ],
    ),
    "headers": Load(
        "With 12 request headers",
        "plain:hello",
        Request(headers=BROWSER_HEADERS),
        targets=[Target("at least", 2, "uvicorn"), Target("at least", 1, "granian")],
    ),
    "fastapi": Load(
        "FastAPI JSON route",
        "fastapi_app:app",
        expected_body=MESSAGE,
        targets=[Target("at least", 1.15, BEST_PEER), Target("at least", 1.3, BEST_PEER)],
    ),
    "connect": Load(
        "New connection each request",
        "plain:hello",
        Request(headers={"Connection": "close"}),
        targets=[Target("at least", 1.5, "uvicorn"), Target("over", 1, "granian")],
    ),
    "upload": Load(
        "64 KiB upload",
        "plain:upload",
        Request(body=b"x" * 65536),
        b"65536",
    ),
    "download": Load(
        "1 MiB response",
        "plain:download",
        expected_body=plain.MEBIBYTE,
        targets=[Target("at least", 1, "granian")],
    ),
    # These show whether the speed above holds for other inputs.
    "unique": Load(
        "Unique URLs and response headers",
        "plain:unique",
        Request(f"/orders/{UNIQUE}?token={UNIQUE}"),
        expected_headers={"content-location": "/orders/7", "x-query": "token=7"},
    ),
    "parameters": Load(
        "FastAPI with path and query parameters",
        "fastapi_app:app",
        Request("/items/42?q=pen"),
        b'{"item_id":42,"q":"pen"}',
    ),
    "json": Load(
        "Small JSON POST",
        "plain:json_echo",
        Request(headers={"Content-Type": "application/json"}, body=ORDER),
        ORDER,
    ),
    "stream": Load(
        f"{plain.CHUNK_COUNT} streamed chunks of {len(plain.CHUNK)} bytes",
        "plain:stream",
        expected_body=plain.CHUNK * plain.CHUNK_COUNT,
        connections=FEW_CONNECTIONS,
    ),
    "logged": Load("Hello with the access log on", "plain:hello", access_log=True),
    "proxied": Load("With 12 request headers, one unique", "plain:hello", Request(headers=PROXIED_HEADERS)),
    "cookies": Load("With 4 KB of cookies, unique", "plain:hello", Request(headers={"Cookie": COOKIES})),
    "file": Load(
        "1 MiB file from Starlette", "file:app", expected_body=plain.MEBIBYTE, connections=FEW_CONNECTIONS
    ),
    "unix": Load("Hello on a Unix socket", "plain:hello", unix=True),
    "django": Load("Django JSON route", "django_app:app", expected_body=MESSAGE, connections=FEW_CONNECTIONS),
    "litestar": Load("Litestar JSON route", "litestar_app:app", expected_body=MESSAGE),
}
