"""A peer that does not read never makes the worker grow. Run with -rP to see the measured growth."""

import contextlib
import time
import zlib

import psutil
import pytest

from tests.protocols.probing import Probe
from tests.support.server import wait_until
from tests.support.wire import (
    BINARY,
    COMPRESSED,
    CONTINUATION,
    PING,
    PONG,
    TEXT,
    Wire,
    frame,
    open_websocket,
    post,
    request,
)

MIB = 2**20
HUGE = 2**31
FLOOD = 48 * MIB  # Several times what the kernel's buffers hold.


@pytest.fixture
def server():
    """A new worker each time: memory that an earlier test freed would hide growth."""
    with Probe("--no-access-log", "--ws-max-size", "1M") as server:
        server.request()
        yield server


@contextlib.contextmanager
def bounded_growth(server):
    worker = psutil.Process(server.workers()[0].pid)
    before = worker.memory_info().rss
    yield
    wait_until_steady(lambda: sum(worker.cpu_times()[:2]))
    server.request()
    growth = (worker.memory_info().rss - before) / MIB
    print(f"the worker grew by {growth:.2f} MiB")
    assert growth < 5


def wait_until_steady(measure):
    def steady():
        first = measure()
        time.sleep(0.15)
        return measure() == first

    wait_until(steady, 60, "the worker to come to rest")


def test_p9_an_export_to_a_client_that_does_not_read(server):
    with Wire(server) as wire:
        with bounded_growth(server):
            wire.send(request("/export?sent"))
            wire.head()
        stalled_at = server.note("sent")
        assert all(wire.chunk() for _ in range(stalled_at + 100))


def test_p9_an_export_to_a_client_that_reads_it_all(server):
    with Wire(server, request("/export")) as wire, bounded_growth(server):
        wire.head()
        assert sum(map(len, iter(wire.chunk, b""))) == HUGE


@pytest.mark.parametrize(("chunked", "size"), [(False, HUGE), (True, 256 * MIB)])
def test_p9_an_upload_to_an_app_that_does_not_read(server, chunked, size):
    framing = "Transfer-Encoding: chunked" if chunked else f"Content-Length: {size}"
    with Wire(server, post("/count_later", framing) + b"%x\r\n" % size * chunked) as wire:
        with bounded_growth(server):
            sent = wire.flood(bytes(MIB), size)
        assert sent < FLOOD
        server.open_gate("")
        assert wire.flood(bytes(MIB), size - sent, patience=20) == size - sent
        assert int(wire.ask(b"\r\n0\r\n\r\n" * chunked).body) == size


def test_p9_tiny_chunks_to_an_app_that_does_not_read(server):
    with Wire(server, post("/count_later", "Transfer-Encoding: chunked")) as wire, bounded_growth(server):
        assert wire.flood(b"2\r\nab\r\n" * 10_000, FLOOD) < FLOOD


@pytest.mark.parametrize("target", ["/large?60000", "/gated"])
def test_p9_a_pipeline_from_a_client_that_does_not_read(server, target):
    with Wire(server) as wire:
        with bounded_growth(server):
            assert wire.flood(request(target) * 1000, FLOOD) < FLOOD
        server.open_gate("")
        assert {wire.response().status for _ in range(1000)} == {200}


def test_p9_ever_new_header_lines_are_not_all_remembered(server):
    with Wire(server) as wire, bounded_growth(server):
        for n in range(400):
            assert wire.ask(request("/say", *(f"A: {n}-{m:0200}" for m in range(150)))).status == 200


def test_p9_websocket_messages_to_a_client_that_does_not_read(server):
    with bounded_growth(server):
        wire = open_websocket(server, "/ws_export?sent")
    with wire:
        assert {wire.frame()[0] for _ in range(server.note("sent") + 100)} == {BINARY}


@pytest.mark.parametrize("size", [0, 60_000])
def test_p9_a_flood_of_websocket_messages_to_an_app_that_does_not_read(server, size):
    message = frame(BINARY, bytes(size))
    with open_websocket(server, "/ws_count_later?count") as wire:
        with bounded_growth(server):
            sent = wire.flood(message * (MIB // len(message)), FLOOD)
        assert sent < FLOOD
        server.open_gate("count")
        wait_until(lambda: (server.note("count") or 0) >= min(sent // len(message), 5000))


def test_p9_a_flood_of_pings_from_a_client_that_does_not_read(server):
    with open_websocket(server, "/ws_echo") as wire:
        with bounded_growth(server):
            assert wire.flood(frame(PING, bytes(125)) * 1000, FLOOD) < FLOOD
        assert wire.frame() == (PONG, bytes(125))


def test_p9_pings_among_messages_that_the_app_does_read(server):
    server.open_gate("")
    with open_websocket(server, "/ws_count_later") as wire, bounded_growth(server):
        assert wire.flood((frame(PING, bytes(125)) * 50 + frame(TEXT, b"a")) * 20, FLOOD) < FLOOD


def test_p9_a_message_of_endless_fragments(server):
    with open_websocket(server, "/ws_echo") as wire, bounded_growth(server):
        wire.send(frame(BINARY, final=False) + frame(CONTINUATION, bytes(100), final=False) * 11_000)
        assert wire.close_code() == 1009


def bomb(size):
    packer = zlib.compressobj(wbits=-15)
    return frame(BINARY | COMPRESSED, (packer.compress(bytes(size)) + packer.flush(zlib.Z_SYNC_FLUSH))[:-4])


DEFLATE = {"Sec-WebSocket-Extensions": "permessage-deflate"}


def test_p9_deflate_bombs_within_the_size_limit_to_an_app_that_does_not_read(server):
    with open_websocket(server, "/ws_count_later?count", DEFLATE) as wire:
        with bounded_growth(server):
            wire.send(bomb(MIB // 2) * 100)
        server.open_gate("count")
        server.wait_for_note("count", 100)


def test_p9_a_deflate_bomb_over_the_size_limit(server):
    with open_websocket(server, "/ws_echo", DEFLATE) as wire, bounded_growth(server):
        wire.send(bomb(32 * MIB))
        assert wire.close_code() == 1009
