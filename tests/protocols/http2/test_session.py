"""jh2 raises if it is asked to send on a stream that it has closed, so its view and ours must never part."""

import gc
import random
import weakref

import hpack
import pytest

from supervisor.protocols.http2.connection import Http2Connection
from tests.fuzz import targets
from tests.protocols.http2 import client as h2

EXTRAS = [("content-length", "3"), ("content-length", "x"), ("expect", "100-continue"), ("te", "trailers")]
SETTINGS = [(4, 0), (4, 2), (4, 70_000), (1, 0), (1, 99), (5, 20_000), (77, 1), (3, 0)]


async def app(scope, receive, send):
    path = scope["path"]
    if path == "/hints":
        await send({"type": "http.response.early_hint", "links": [b"</a>"]})
    elif path == "/reads":
        while (await receive()).get("more_body"):
            pass
    await send({"type": "http.response.start", "status": 200, "trailers": path == "/trailers"})
    await send({"type": "http.response.body", "body": bytes(70_000 if path == "/large" else 3)})
    if path == "/trailers":
        await send({"type": "http.response.trailers", "headers": [(b"keep-alive", b"dropped")]})


def some_frames(rng):
    encode = hpack.Encoder().encode
    for newest in range(1, 30, 2):
        path = rng.choice(["/", "/hints", "/reads", "/large", "/trailers"])
        fields = h2.fields(path, *rng.sample(EXTRAS, rng.randrange(3)), method=rng.choice(["POST", "HEAD"]))
        yield h2.frame(h2.HEADERS, h2.END_HEADERS | rng.randrange(2), newest, encode(fields))
        for _ in range(rng.randrange(5)):
            stream, end = max(1, newest - 2 * rng.randrange(3)), rng.randrange(2)
            yield rng.choice(
                [
                    h2.frame(h2.DATA, end, stream, bytes(rng.choice([0, 3]))),
                    h2.frame(h2.DATA, 0, stream, bytes(16384)) * rng.choice([1, 5]),
                    h2.frame(h2.HEADERS, h2.END_HEADERS | end, stream, rng.choice([b"\x90", b"\x82"])),
                    h2.frame(h2.RESET, 0, stream, bytes(4)),
                    h2.frame(h2.WINDOW, 0, stream, rng.choice([9999, h2.LARGEST]).to_bytes(4)),
                    h2.frame(h2.WINDOW, 0, 0, (99_999).to_bytes(4)),
                    h2.setting(*rng.choice(SETTINGS)),
                    h2.frame(h2.GOAWAY, payload=bytes(8)),
                ]
            )


@pytest.mark.parametrize("seed", range(3))
def test_no_order_of_frames_raises_or_strands_a_handler(seed, monkeypatch):
    monkeypatch.setattr(targets, "app", app)
    rng = random.Random(seed)
    for _ in range(100):
        packets = [h2.PREFACE + h2.frame(h2.SETTINGS)]
        for frame in some_frames(rng):
            packets.append(frame if rng.randrange(2) else packets.pop() + frame)
        targets.converse(Http2Connection, *packets)


def test_a_closed_connection_frees_its_session_without_the_collector():
    parts = []

    def connect(*arguments):
        connection = Http2Connection(*arguments)
        parts.append(weakref.ref(connection.session.state_machine))
        return connection

    gc.disable()
    try:
        targets.converse(connect, h2.PREFACE + h2.frame(h2.SETTINGS))
        assert parts[0]() is None
    finally:
        gc.enable()
