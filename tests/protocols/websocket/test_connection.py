"""An open WebSocket: messages, compression, the size limit and closing."""

import zlib

import pytest
from websockets.sync.client import connect

from tests.protocols.apps.probe import BURST
from tests.protocols.probing import Probe
from tests.support.wire import (
    BINARY,
    CLOSE,
    COMPRESSED,
    CONTINUATION,
    PING,
    PONG,
    TEXT,
    Wire,
    ask,
    frame,
    handshake,
    open_websocket,
)

DEFLATE = {"Sec-WebSocket-Extensions": "permessage-deflate"}
LIMIT = 16 * 2**20


@pytest.mark.parametrize("compression", [None, "deflate"])
def test_messages_keep_their_type_and_content(probe, compression):
    with connect(f"ws://{probe.addresses[0]}/ws_echo", compression=compression, proxy=None) as client:
        assert ("Sec-WebSocket-Extensions" in client.response.headers) == bool(compression)
        for message in ("", b"", "héllo", b"\xff\0", "long " * 100_000):
            client.send(message)
            assert client.recv(20) == message


def test_fragments_are_joined_around_a_ping(probe):
    with open_websocket(probe, "/ws_echo") as wire:
        wire.send(frame(TEXT, b"caf\xc3", final=False) + frame(PING, b"hi") + frame(CONTINUATION, b"\xa9"))
        assert [wire.frame(), wire.frame()] == [(PONG, b"hi"), (TEXT, "café".encode())]


def test_messages_are_compressed_for_a_client_that_offers_it(probe):
    with open_websocket(probe, "/ws_echo", DEFLATE) as wire:
        wire.send(frame(TEXT, b"a" * 10_000))
        opcode, payload = wire.frame()
    assert opcode == TEXT | COMPRESSED
    assert zlib.decompressobj(-15).decompress(payload + b"\0\0\xff\xff") == b"a" * 10_000


def test_compression_can_be_switched_off_and_the_size_limit_is_exact():
    with Probe("--no-ws-per-message-deflate", "--ws-max-size", 1000) as server:
        assert "sec-websocket-extensions" not in ask(server, handshake("/ws_echo", DEFLATE)).headers
        with open_websocket(server, "/ws_echo") as wire:
            wire.send(frame(BINARY, bytes(1000)))
            assert wire.frame() == (BINARY, bytes(1000))
            wire.send(frame(BINARY, bytes(1000), final=False) + frame(CONTINUATION, b"x"))
            assert wire.close_code() == 1009


BROKEN = {
    "too large, by its header alone": (1009, b"\x82\xff" + (LIMIT + 1).to_bytes(8) + bytes(4)),
    "too large once inflated": (1009, frame(BINARY | COMPRESSED, zlib.compress(bytes(LIMIT + 1), wbits=-15))),
    "not deflate": (1002, frame(BINARY | COMPRESSED, b"\xff" * 9)),
    "not masked": (1002, b"\x81\x01a"),
    "not UTF-8": (1007, frame(TEXT, b"\xff")),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_bad_frame_closes_with_its_code_and_is_not_logged(probe, case):
    code, sent = BROKEN[case]
    with probe.logging_nothing(), open_websocket(probe, "/ws_echo", DEFLATE) as wire:
        wire.send(sent)
        assert wire.close_code() == code
        assert wire.read() == b""


@pytest.mark.parametrize(("payload", "seen"), [(b"\x0f\xa1done", [4001, "done"]), (b"", [1005, ""])])
def test_the_close_of_the_client_is_echoed_and_reaches_the_app(probe, key, payload, seen):
    with probe.logging_nothing(), open_websocket(probe, f"/ws_echo?{key}") as wire:
        wire.send(frame(CLOSE, payload))
        assert wire.frame() == (CLOSE, payload)
        assert wire.read() == b""
        probe.wait_for_note(key, seen)


@pytest.mark.parametrize("leave", [Wire.close, Wire.reset])
def test_a_client_that_vanishes_is_1006(probe, key, leave):
    with probe.logging_nothing():
        leave(open_websocket(probe, f"/ws_echo?{key}"))
        probe.wait_for_note(key, [1006, ""])


def test_messages_sent_before_a_close_still_reach_the_app(probe, key):
    with open_websocket(probe, f"/ws_count_later?{key}") as wire:
        wire.send(frame(TEXT, b"a") * 3 + frame(CLOSE))
        assert wire.frame() == (CLOSE, b"")
    probe.open_gate(key)
    probe.wait_for_note(key, 3)


@pytest.mark.parametrize(
    ("how", "code", "reason"),
    [
        ("4002", 4002, "bye"),
        ("default", 1000, ""),
        ("return", 1000, ""),
        ("long", 4000, "é" * 61),
        ("raise", 1011, ""),
        ("1006", 1011, ""),
    ],
)
def test_the_end_of_the_app_reaches_the_client_as_a_close_code(probe, how, code, reason):
    with open_websocket(probe, f"/ws_end?{how}") as wire:
        assert wire.frame() == (CLOSE, code.to_bytes(2) + reason.encode())
        wire.send(frame(CLOSE, code.to_bytes(2)))
        assert wire.read() == b""


def test_a_send_after_the_close_raises_an_os_error_that_is_not_logged(probe, key):
    with probe.logging_nothing():
        open_websocket(probe, f"/ws_send_late?{key}").close()
        probe.wait_for_note(key, "OSError")


def test_a_burst_of_messages_arrives_in_order_before_the_close(probe):
    with open_websocket(probe, "/ws_burst") as wire:
        assert [wire.frame()[1] for _ in BURST] == BURST
        assert wire.close_code() == 1000
