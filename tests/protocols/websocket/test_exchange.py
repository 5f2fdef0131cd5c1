"""The opening handshake, and the app's ways to accept or refuse it."""

import json

import pytest

from tests.support.server import wait_until
from tests.support.wire import TEXT, Wire, ask, frame, handshake, request


def test_the_app_sees_the_scope_and_chooses_a_subprotocol(probe):
    with Wire(probe, handshake("/a%20b/ws_scope?two", {"Sec-WebSocket-Protocol": "one, two"})) as wire:
        head = wire.head()
        scope = json.loads(wire.frame()[1])
    assert head.status == 101
    assert {name: value for name, value in head.fields if name != "date"} == {
        "upgrade": "websocket",
        "connection": "upgrade",
        "sec-websocket-accept": "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=",
        "sec-websocket-protocol": "two",
        "x-extra": "yes",
    }
    assert (scope["type"], scope["scheme"], scope["path"]) == ("websocket", "ws", "/a b/ws_scope")
    assert scope["subprotocols"] == ["one", "two"]
    assert "websocket.http.response" in scope["extensions"]


def test_no_subprotocol_is_named_unless_the_app_chooses_one(probe):
    response = ask(probe, handshake("/ws_scope", {"Sec-WebSocket-Protocol": "one"}))
    assert response.status == 101
    assert "sec-websocket-protocol" not in response.headers


def test_upgrade_tokens_may_be_listed_in_any_case(probe):
    changes = {"Connection": "keep-alive, UPGRADE", "Upgrade": "WebSocket"}
    assert ask(probe, handshake("/ws_echo", changes)).status == 101


def test_a_handshake_may_follow_a_request_and_frames_may_follow_it_at_once(probe):
    with Wire(probe, request("/say?a") + handshake("/ws_echo") + frame(TEXT, b"early")) as wire:
        assert [wire.response().status for _ in range(2)] == [200, 101]
        assert wire.frame() == (TEXT, b"early")


@pytest.mark.parametrize(
    ("how", "status"), [("close", 403), ("return", 403), ("raise", 500), ("send", 500), ("bad-header", 500)]
)
def test_an_app_that_does_not_accept_gives_an_http_error(probe, how, status):
    with Wire(probe) as wire:
        assert wire.ask(handshake(f"/ws_refuse?{how}") + request("/say?smuggled")).status == status
        assert wire.read() == b""


def test_the_app_can_deny_with_a_response_of_its_own(probe):
    with probe.logging_nothing():
        response = ask(probe, handshake("/ws_refuse?deny"))
    assert (response.status, response.body) == (401, b"who are you?")
    assert response.headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize(
    ("changes", "options", "statuses"),
    [
        ({"Sec-WebSocket-Key": None}, {}, [400]),
        ({"Sec-WebSocket-Key": "c2hvcnQ="}, {}, [400]),
        ({"Sec-WebSocket-Key": "\xff\x85"}, {}, [400]),
        ({"sec-websocket-key": "dGhlIHNhbXBsZSBub25jZQ=="}, {}, [400]),
        ({"Sec-WebSocket-Version": None}, {}, [400, 426]),
        ({"Sec-WebSocket-Protocol": "a b"}, {}, [400]),
        ({"Sec-WebSocket-Extensions": ";;"}, {}, [400]),
        ({}, {"method": "POST"}, [405]),
        ({}, {"body": b"hello"}, [400]),
    ],
)
def test_a_bad_handshake_never_reaches_the_app(probe, key, changes, options, statuses):
    with probe.logging_nothing(), Wire(probe) as wire:
        assert wire.ask(handshake(f"/ws_undecided?{key}", changes, **options)).status in statuses
        assert wire.read() == b""
    assert probe.note(key) is None


def test_an_unknown_version_is_told_the_known_one(probe):
    response = ask(probe, handshake("/ws_echo", {"Sec-WebSocket-Version": "8"}))
    assert response.status in (400, 426)
    assert response.headers["sec-websocket-version"] == "13"


@pytest.mark.parametrize("sent", [handshake("/", version="1.0"), handshake("/", {"Connection": None})])
def test_an_upgrade_that_does_not_count_is_served_as_http(probe, sent):
    assert ask(probe, sent).json()["type"] == "http"


def test_a_disconnect_during_the_handshake_is_delivered(probe, key):
    with probe.logging_nothing():
        with Wire(probe, handshake(f"/ws_undecided?{key}")):
            probe.wait_for_note(key, "waiting")
        probe.wait_for_note(key, "websocket.disconnect")


def test_accepting_a_departed_client_is_not_logged(probe, key):
    with probe.logging_nothing():
        with Wire(probe, handshake(f"/ws_gated?{key}")):
            probe.wait_for_note(key, "waiting")
        probe.open_gate(key)


def test_a_handshake_that_expects_100_continue_gets_it_first(probe):
    with Wire(probe) as wire:
        assert wire.ask(handshake("/ws_echo", {"Expect": "100-continue"})).status == 100
        assert wire.response().status == 101


def test_status_shows_a_handler_only_once_it_outlives_its_socket(serve, key):
    server = serve("tests.protocols.apps.probe:app")
    with Wire(server, handshake(f"/ws_count_later?{key}")) as wire:
        assert wire.head().status == 101
        [worker] = wait_until(lambda: [each for each in server.workers() if each.latency_counts[-1]])
        assert (worker.in_flight, worker.oldest_request) == (1, None)
    wait_until(lambda: server.workers()[0].oldest_request == "GET /ws_count_later")
