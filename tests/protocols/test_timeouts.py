"""Slow and silent clients. The sleeps here are the clients' slowness, not waits for the server."""

import select
import time

import pytest

from tests.protocols.probing import Probe, SideBySide
from tests.support.wire import CLOSE, PING, PONG, TEXT, CutShort, Wire, frame, open_websocket, post, request

side_by_side = SideBySide()


@pytest.fixture(scope="module")
def server():
    with Probe(
        *("--timeout-keep-alive", 1, "--header-timeout", 2, "--body-timeout", 2, "--send-timeout", 4),
        *("--ws-ping-interval", 0.5, "--ws-ping-timeout", 2),
    ) as server:
        yield server


def assert_timed_out(wire):
    response = wire.response()
    assert (response.status, response.headers["connection"]) == (408, "close")
    assert wire.read() == b""


@side_by_side
def test_a_silent_client_gets_408(server):
    started = time.monotonic()
    with Wire(server) as wire:
        assert_timed_out(wire)
    assert time.monotonic() - started >= 2


@side_by_side
def test_dripping_a_head_does_not_extend_its_time(server):
    with Wire(server, request()[:-2] + b"A: ") as wire:
        for _ in range(200):
            if select.select([wire.socket], [], [], 0.1)[0]:
                break
            wire.send(b"b")
        else:
            pytest.fail("the server is still listening")
        assert_timed_out(wire)


@side_by_side
def test_an_unfinished_second_head_gets_408(server):
    with Wire(server) as wire:
        assert wire.ask(request() + b"GET / HT").status == 200
        assert_timed_out(wire)


@side_by_side
def test_a_stalled_body_gets_408_and_the_app_a_disconnect(server):
    with Wire(server, post("/listen?stalled", "Content-Length: 9") + b"part") as wire:
        assert_timed_out(wire)
    server.wait_for_note("stalled", "disconnect after listening")


@side_by_side
def test_a_slow_but_steady_body_is_served(server):
    with Wire(server, post("/echo", "Content-Length: 30")) as wire:
        for _ in range(30):
            time.sleep(0.1)
            wire.send(b"x")
        assert wire.response().body == b"x" * 30


@side_by_side
def test_the_body_timeout_runs_only_while_the_app_waits(server):
    with Wire(server, post("/glance?3", "Content-Length: 5")) as wire:
        assert wire.response().status == 200


@side_by_side
def test_an_ignored_body_that_stalls_closes_the_connection(server):
    with Wire(server) as wire:
        assert wire.ask(post("/say", "Content-Length: 9")).status == 200
        assert wire.read() == b""


@side_by_side
def test_an_idle_connection_is_closed_without_a_word(server):
    started = time.monotonic()
    with Wire(server) as wire:
        assert wire.ask(request()).status == 200
        assert wire.read() == b""
    assert time.monotonic() - started >= 1


@side_by_side
def test_a_second_request_may_take_longer_than_the_keep_alive(server):
    with Wire(server) as wire:
        assert wire.ask(request()).status == 200
        assert wire.ask(request("/sleep?3")).body == b"ok"


@side_by_side
def test_a_client_that_reads_nothing_is_dropped(server):
    with Wire(server, request("/flood_and_listen?deaf")) as wire:
        server.wait_for_note("deaf", "disconnect after whole body")
        with pytest.raises(CutShort):
            wire.response()


@side_by_side
def test_a_slow_but_steady_reader_outlasts_every_timeout(server):
    with Wire(server, request("/large?16000000")) as wire:
        wire.head()
        for _ in range(50):
            wire.read(40_000)
            time.sleep(0.1)
        assert wire.read(14_000_000) == bytes(14_000_000)


@side_by_side
def test_a_last_response_survives_a_slow_reader_that_sends_more(server):
    with Wire(server, request("/large_and_last?16000000")) as wire:
        wire.head()
        for _ in range(30):
            wire.read(100_000)
            time.sleep(0.1)
        wire.send(request())
        for _ in range(130):
            assert wire.read(100_000) == bytes(100_000)
            time.sleep(0.01)


@side_by_side
def test_an_app_that_streams_on_to_nobody_gets_an_os_error_that_is_not_logged(server):
    with Wire(server, request("/endless?orphan")) as wire:
        wire.head()
    server.wait_for_note("orphan", "OSError")
    assert "/endless" not in server.settled_log()


@side_by_side
def test_a_websocket_that_answers_pings_stays_open(server):
    with open_websocket(server, "/ws_echo") as wire:
        for _ in range(5):
            opcode, payload = wire.frame()
            assert opcode == PING
            wire.send(frame(PONG, payload))
        wire.send(frame(TEXT, b"still here"))
        assert (TEXT, b"still here") in (wire.frame() for _ in range(2))


@side_by_side
def test_a_websocket_that_ignores_a_ping_is_closed(server):
    with open_websocket(server, "/ws_echo?mute") as wire:
        assert wire.frame()[0] == PING
        assert wire.close_code() == 1011
        assert wire.read() == b""
    server.wait_for_note("mute", [1011, "no answer to a ping"])


@side_by_side
def test_a_websocket_that_ignores_our_close_is_closed(server):
    with open_websocket(server, "/ws_end?1000") as wire:
        assert wire.frame()[0] == CLOSE
        assert wire.read() == b""
