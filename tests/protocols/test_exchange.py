"""What the app sends and what the client gets, also when either of them fails."""

import os
import signal
from email.utils import parsedate_to_datetime

import pytest

from tests.protocols.apps.probe import BURST
from tests.protocols.http2.client import Client
from tests.protocols.probing import Probe
from tests.protocols.tls.certificates import TlsProbe, client_context
from tests.support.wire import CutShort, Wire, ask, open_websocket, post, request

NEXT = request("/say?next")


def test_a_response_gets_a_date_and_a_length_and_no_server_header(probe):
    headers = ask(probe, request("/say?hello")).headers
    assert parsedate_to_datetime(headers.pop("date")).tzname() == "UTC"
    assert headers == {"content-length": "5"}


def test_the_date_of_the_app_replaces_ours(probe):
    fields = ask(probe, request("/headers?date")).fields
    assert [value for name, value in fields if name == "date"] == ["Tue, 15 Nov 1994 08:12:31 GMT"]


def test_repeated_headers_stay_apart_and_in_order(probe):
    fields = ask(probe, request("/headers?cookies")).fields
    assert [value for name, value in fields if name == "set-cookie"] == ["a=1", "b=2"]


@pytest.mark.parametrize("version", ["1.0", "1.1"])
@pytest.mark.parametrize("case", ["chunked", "chunked-and-length", "same-length-twice"])
def test_framing_is_the_servers_to_choose(probe, case, version):
    response = ask(probe, request(f"/headers?{case}", version=version))
    framing = [field for field in response.fields if field[0] in ("content-length", "transfer-encoding")]
    assert (response.body, framing) == (b"ok", [("content-length", "2")])


def test_an_empty_piece_does_not_end_a_stream(probe):
    response = ask(probe, request("/stream"))
    assert (response.headers["transfer-encoding"], response.body) == ("chunked", b"onetwothree")


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_a_burst_of_pieces_keeps_its_order(probe, key, version):
    probe.open_gate(key)
    assert ask(probe, request(f"/burst?{key}", version=version)).body == b"".join(BURST) + b"end"


def test_no_piece_of_a_burst_is_held_back_while_the_app_waits(probe, key):
    expected = b"".join(BURST)
    with Wire(probe, request(f"/burst?{key}", version="1.0")) as wire:
        wire.head()
        assert wire.read(len(expected)) == expected
        probe.open_gate(key)
        assert wire.read() == b"end"


def test_the_head_of_a_silent_stream_is_sent_at_once(probe, key):
    with Wire(probe, request(f"/silent_stream?{key}")) as wire:
        assert wire.head().status == 200
        probe.open_gate(key)
        assert wire.chunk() == b"late"


@pytest.mark.parametrize(
    ("method", "target", "lengths"),
    [
        ("HEAD", "/status?200", ["5"]),
        ("HEAD", "/say?hello", [None, "5"]),
        ("HEAD", "/stream", [None]),
        ("HEAD", "/fail_early?raise", [None, "22"]),
        ("GET", "/status?204", [None]),
        ("GET", "/stream?204", [None]),
        ("GET", "/status?205", ["0"]),
        ("GET", "/stream?205", ["0"]),
        ("GET", "/status?304", ["5"]),
        ("GET", "/stream?304", [None]),
    ],
)
def test_a_response_that_may_have_no_body_has_none(probe, method, target, lengths):
    with Wire(probe, request(target, method=method) + NEXT) as wire:
        headers = wire.head().headers
        assert headers.get("content-length") in lengths
        assert "transfer-encoding" not in headers
        assert wire.response().body == b"next"


def test_a_status_without_a_name_is_sent(probe):
    assert ask(probe, request("/status?599")).status == 599


@pytest.mark.parametrize(
    "target",
    [
        *(f"/status?{status}" for status in (0, 100, 101, 600, 1000)),
        *(f"/headers?{case}" for case in ("crlf-in-value", "lf-ends-value", "nul-in-value", "number-value")),
        *(f"/headers?{case}-name" for case in ("crlf-in", "space-in", "empty", "text")),
        *(f"/headers?{case}" for case in ("negative-length", "signed-length", "two-lengths")),
        *(f"/headers?length-too-{case}" for case in ("small", "large")),
        *(f"/fail_early?{case}" for case in ("raise", "exit", "cancel", "return", "body-first")),
        *(f"/fail_early?{case}" for case in ("two-starts", "text-body", "text-status", "unknown-message")),
    ],
)
def test_an_app_that_errs_before_the_head_gives_a_logged_500(probe, target):
    start = len(probe.settled_log())
    response = ask(probe, request(target))
    assert (response.status, response.body) == (500, b"Internal Server Error\n")
    assert "injected" not in response.headers
    assert f"GET {target.partition('?')[0]}" in probe.settled_log()[start:]


@pytest.mark.parametrize("version", ["1.0", "1.1"])
@pytest.mark.parametrize("how", ["raise", "return", "sized-raise", "sized-short", "sized-long"])
def test_a_response_that_the_app_cuts_never_looks_complete(probe, key, how, version):
    start = len(probe.settled_log())
    probe.open_gate(how + key)
    with pytest.raises(CutShort):
        ask(probe, request(f"/fail_midway?{how}{key}", version=version))
    assert "GET /fail_midway" in probe.settled_log()[start:]


def test_an_http_1_0_stream_cut_by_a_crash_never_looks_complete():
    with Probe() as server, Wire(server, request("/fail_midway", version="1.0")) as wire:
        wire.head()
        assert wire.read(4) == b"part"
        os.kill(server.workers()[0].pid, signal.SIGKILL)
        with pytest.raises(CutShort):
            wire.read()


def test_an_error_after_the_response_is_logged_and_spares_the_next_request(probe):
    with Wire(probe, request("/fail_afterwards") + NEXT) as wire:
        assert [wire.response().body for _ in range(2)] == [b"ok", b"next"]
    assert "GET /fail_afterwards" in probe.settled_log()


@pytest.mark.parametrize("leave", [Wire.close, Wire.reset, Wire.half_close])
@pytest.mark.parametrize(("length", "state"), [(4, "whole body"), (9, "listening")])
def test_a_disconnect_is_delivered_and_not_logged(probe, key, leave, length, state):
    sent = post(f"/listen?{key}", f"Content-Length: {length}") + b"part"
    with probe.logging_nothing(), Wire(probe, sent) as wire:
        probe.wait_for_note(key, state)
        leave(wire)
        probe.wait_for_note(key, f"disconnect after {state}")


@pytest.mark.parametrize("stray", [b"\r\n", b"GET /unfini"])
def test_a_disconnect_is_delivered_despite_stray_bytes_after_the_request(probe, key, stray):
    with Wire(probe, post(f"/listen?{key}", body=b"a") + stray):
        probe.wait_for_note(key, "whole body")
    probe.wait_for_note(key, "disconnect after whole body")


def test_receive_after_the_response_gives_a_disconnect(probe, key):
    with Wire(probe) as wire:
        assert wire.ask(request(f"/listen_afterwards?{key}")).status == 200
        probe.wait_for_note(key, "http.disconnect")


@pytest.mark.parametrize("leave", [Wire.close, Wire.reset])
def test_sends_to_a_departed_client_are_dropped(probe, key, leave):
    with probe.logging_nothing(), Wire(probe, request(f"/answer_nobody?{key}")) as wire:
        probe.wait_for_note(key, "whole body")
        leave(wire)
        probe.wait_for_note(key, "finished")


@pytest.mark.parametrize("leave", [Wire.close, Wire.reset, Wire.half_close])
def test_an_app_that_ends_its_body_early_for_a_client_that_left_is_not_blamed(probe, key, leave):
    with probe.logging_nothing(), Wire(probe, request(f"/stops_at_disconnect?{key}")) as wire:
        wire.head()
        leave(wire)
        probe.wait_for_note(key, "finished")
        if leave is Wire.half_close:
            assert wire.read() == b"part"


def test_no_two_requests_share_anything_that_an_app_can_write_to(folder):
    with TlsProbe(folder, "--http2") as server:
        for version in ("1.0", "1.1") * 2:
            assert ask(server, request("/shared_parts", version=version)).json() == []
            with open_websocket(server, "/shared_parts") as wire:
                assert wire.frame()[1] == b"[]"
        server.context = client_context("h2")
        with Client(server) as client:
            assert [client.get("/shared_parts").json() for _ in range(2)] == [[], []]
