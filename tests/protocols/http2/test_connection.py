import random

import pytest

from tests.protocols.http2.client import (
    CONTINUATION,
    DATA,
    END,
    END_HEADERS,
    GOAWAY,
    HEADERS,
    LARGEST,
    PADDED,
    PING,
    PUSH,
    RESET,
    SETTINGS,
    WINDOW,
    Client,
    fields,
    frame,
    setting,
)
from tests.protocols.probing import Probe
from tests.support.server import wait_until

NO_ERROR, PROTOCOL, INTERNAL, FLOW, _, CLOSED, SIZE, REFUSED, CANCEL, COMPRESSION, _, CALM = range(12)
LARGE = random.Random(0).randbytes(3_000_000)
GET = b"\x82\x86\x84\x01\x01a"


@pytest.fixture(scope="module")
def server():
    with Probe("--http2", "--http2-max-streams", 8, "--header", "x-always:yes") as server:
        yield server


@pytest.fixture
def client(server):
    with Client(server) as client:
        yield client


def test_the_scope(client):
    more = ("cookie", "a=1"), ("x-forwarded-for", "192.0.2.1"), ("cookie", "b=2"), ("host", "TEST")
    scope = client.get("/caf%C3%A9?q=1", *more).json()
    assert (scope["http_version"], scope["path"], scope["query_string"]) == ("2", "/café", "q=1")
    assert scope["headers"] == [["host", "test"], ["x-forwarded-for", "192.0.2.1"], ["cookie", "a=1; b=2"]]
    assert scope["client"] == ["192.0.2.1", 0]


def test_a_slow_stream_holds_no_other_back(client, server, key):
    slow = client.open(fields(f"/gated?{key}"))
    assert client.get("/stream").body == b"onetwothree"
    server.open_gate(key)
    assert client.answer(slow).body == key.encode()


def test_large_bodies_headers_and_files(client, folder):
    client.upload(stream := client.open(fields("/echo", method="POST"), end=False), LARGE)
    assert client.answer(stream).body == LARGE
    (folder / "file").write_bytes(LARGE)
    assert client.get(f"/file?{folder}/file").body == LARGE
    assert client.get("/large_headers", ("x-large", "v" * 40_000)).blocks[0]["x-large-3"] == "v" * 10_000


def test_responses_without_a_body(client):
    head = client.get("/status?200", method="HEAD")
    assert (head.blocks[0]["content-length"], head.body) == ("5", b"")
    assert "content-length" not in client.get("/status?204").blocks[0]


def test_hints_trailers_and_100_continue(client):
    hint, final = client.get("/hints").blocks
    assert hint == {":status": "103", "link": "</a.css>; rel=preload; as=style"}
    assert (final["x-frame-options"], final["x-always"]) == (
        "SAMEORIGIN",
        "yes",
    ) and "keep-alive" not in final
    assert client.get("/trailers", ("te", "trailers")).blocks[1] == {"a": "1", "b": "2"}
    assert len(client.get("/trailers").blocks) == 1
    stream = client.open(fields("/echo", ("expect", "100-continue"), method="POST"), end=False)
    client.until(lambda: client.answers[stream].blocks)
    client.send(frame(DATA, PADDED, stream, b"\x02hi\0\0"))
    client.send(frame(HEADERS, END | END_HEADERS, stream, client.encoder.encode([("sum", "1")])))
    assert (client.answer(stream).status, client.answer(stream).body) == (100, b"hi")


def test_a_client_without_a_header_table(client):
    client.send(setting(1, 0))
    client.decoder.max_allowed_table_size = 0
    assert [client.get("/say?x").blocks[0]["x-always"] for _ in range(2)] == ["yes", "yes"]


def test_a_client_that_names_no_window_has_that_of_the_protocol(server, key):
    with Client(server, window=None) as client:
        answer = client.answers[client.open(fields(f"/counted_export?{key}"))]
        client.until(lambda: len(answer.body) >= 65535)
        client.sync()
        assert len(answer.body) == 65535


def test_a_goaway_from_the_client_leaves_its_streams_to_finish(client, server, key):
    stream, opening = client.opening(fields(f"/gated?{key}"))
    client.send(opening + frame(GOAWAY, payload=bytes(8)))
    client.sync()
    server.open_gate(key)
    assert client.answer(stream).body == key.encode()


def test_what_crosses_a_reset_is_dropped_and_its_window_returned(client):
    stream = client.open(fields("/", ("X-A", "b"), method="POST"), end=False)
    client.sync()
    granted = client.answers[0].granted
    client.send(frame(DATA, 0, stream, bytes(1000)) * 3)
    client.send(frame(HEADERS, END | END_HEADERS, stream, client.encoder.encode([("sum", "1")])))
    assert client.get("/say?x", ("sum", "1")).body == b"x"
    assert (client.answers[stream].reset, client.answers[0].granted) == (PROTOCOL, granted + 3000)


@pytest.mark.parametrize("late", [(DATA, 0, b"a"), (HEADERS, END | END_HEADERS, b"")])
def test_a_frame_after_the_end_of_a_request_ends_its_stream_only(client, server, key, late):
    stream = client.open(fields(f"/until_disconnect?{key}"))
    server.wait_for_note(key, "waiting")
    client.send(frame(late[0], late[1], stream, late[2]))
    assert client.answer(stream).reset == CLOSED
    server.wait_for_note(key, "told")
    assert client.get("/say?x").body == b"x"


def test_uploads_go_on_past_the_window_of_the_connection(client):
    for _ in range(7):
        client.upload(stream := client.open(fields("/say?x", method="POST"), end=False), LARGE)
        assert client.answer(stream).body == b"x"
    client.sync()
    assert 65535 + client.answers[0].granted > 7 * len(LARGE)


def test_p9_the_send_window_holds_the_app_back(server, key):
    with Client(server, window=1000) as client:
        answer = client.answers[stream := client.open(fields(f"/counted_export?{key}"))]
        client.until(lambda: answer.body)
        assert client.get("/say?x").body == b"x"
        assert (len(answer.body), server.note(key)) == (1000, None)
        client.send(setting(4, 2**30))
        wait_until(lambda: (count := server.note(key)) and count == server.note(key))
        assert server.note(key) < 256  # Now it is the socket.
        assert len(client.answer(stream).body) == 512 * 65536


def test_p9_the_receive_window_opens_only_when_the_app_reads(client, server, key):
    patient, pushy = (client.open(fields(f"/late_upload?{key}", method="POST"), end=False) for _ in "12")
    client.send(frame(DATA, 0, patient, bytes(16000)) * 4 + frame(DATA, 0, pushy, bytes(16000)) * 5)
    client.sync()
    assert (client.answers[patient].granted, client.answers[pushy].reset) == (0, FLOW)
    server.open_gate(key)
    client.until(lambda: client.answers[patient].granted)
    client.send(frame(DATA, END, patient))
    assert client.answer(patient).body == b"64000"


def test_a_body_that_the_app_leaves_unread_is_dropped(client):
    client.upload(stream := client.open(fields("/say?x", method="POST"), end=False), LARGE)
    client.sync()
    assert (client.answer(stream).body, client.answer(stream).reset) == (b"x", None)


def test_a_reset_reaches_the_app_and_a_failure_the_client(client, server, key):
    stream = client.open(fields(f"/until_disconnect?{key}"))
    server.wait_for_note(key, "waiting")
    client.send(frame(RESET, 0, stream, CANCEL.to_bytes(4)))
    server.wait_for_note(key, "told")
    broken = client.get("/breaks_midway")
    assert (broken.reset, broken.ended) == (INTERNAL, False)


def test_p9_streams_and_the_handlers_of_reset_ones_are_bounded(client, server, key):
    for _ in range(2):
        streams = [client.open(fields(f"/gated?{key}")) for _ in range(8)]
        assert client.get("/").reset == REFUSED
        assert not any(client.answers[each].reset for each in streams)
        client.send(b"".join(frame(RESET, 0, each, bytes(4)) for each in streams))
    assert client.get("/").reset == REFUSED
    server.open_gate(key)
    wait_until(lambda: client.get("/say?x").body == b"x")


def test_p9_a_run_of_resets_ends_the_connection(client):
    openings = [client.opening(fields("/say")) for _ in range(3000)]
    client.send(b"".join(data + frame(RESET, 0, stream, bytes(4)) for stream, data in openings))
    assert client.error() == CALM


def test_p9_answers_to_pings_do_not_pile_up():
    with Probe("--http2", "--log-level", "debug") as server, Client(server) as client:
        for _ in range(200):  # Far more than the kernel's buffers hold.
            client.send(frame(PING, payload=bytes(8)) * 10_000)
            if "does not read them" in server.log:
                break
        wait_until(lambda: "does not read them" in server.log)


MALFORMED = {
    "upper case": fields("/", ("X-A", "b")),
    "line break in a value": fields("/", ("a", "b\r\nx-user: admin")),
    "colon in a name": fields("/", ("a:b", "c")),
    "space in the path": fields("/ HTTP/1.1\r\na: b"),
    "space in the method": fields("/", method="GET /"),
    "absolute path": fields("http://other/"),
    "no path": fields()[:3],
    "a status": [(":status", "100"), *fields()],
    "two paths": fields("/", (":path", "/")),
    "late pseudo-header": [("a", "b"), *fields()],
    "transfer-encoding": fields("/", ("transfer-encoding", "chunked")),
    "te": fields("/", ("te", "gzip")),
    "another host": fields("/", ("host", "other")),
    "length without a body": fields("/", ("content-length", "5")),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_request_ends_its_stream_only(client, name):
    assert client.answer(client.open(MALFORMED[name])).reset == PROTOCOL
    assert client.get("/say?x").body == b"x"


@pytest.mark.parametrize("body", [b"abc", b"abcdefg"])
def test_a_body_must_match_its_length(client, body):
    client.upload(stream := client.open(fields("/echo", ("content-length", "5"), method="POST"), False), body)
    assert client.answer(stream).reset == PROTOCOL


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (fields("/" + "a" * 20_000), 414),
        (fields("/", ("a", "b" * 70_000)), 431),
        (fields("/", *[("a", "b")] * 201), 431),
        (fields("/", ("expect", "magic")), 417),
        (fields("/", ("content-length", "-1")), 400),
        (fields("/", ("content-length", "five")), 400),
        ([(":method", "CONNECT"), (":authority", "test:443")], 501),
    ],
)
def test_the_limits_of_http_1_hold(client, headers, status):
    assert client.answer(client.open(headers)).status == status
    assert client.get("/say?x").body == b"x"


VIOLATIONS = {
    "large frame": (frame(DATA, 0, 1, bytes(16385)), SIZE),
    "start of a huge frame": (frame(DATA, 0, 1, bytes(2**20))[:20_000], SIZE),
    "reset of no stream": (frame(HEADERS, 4, 1, GET) + frame(RESET, 0, 3, bytes(4)), PROTOCOL),
    "even stream": (frame(HEADERS, 5, 2, GET), PROTOCOL),
    "falling stream": (frame(HEADERS, 5, 5, GET) + frame(HEADERS, 5, 3, GET), PROTOCOL),
    "data on no stream": (frame(DATA, 0, 1, b"a"), PROTOCOL),
    "interrupted block": (frame(HEADERS, 1, 1, GET) + frame(PING, payload=bytes(8)), PROTOCOL),
    "stray continuation": (frame(CONTINUATION, 4, 1, GET), PROTOCOL),
    "long block": (frame(HEADERS, 1, 1, GET) + frame(CONTINUATION, 0, 1, bytes(16384)) * 9, CALM),
    "endless block": (frame(HEADERS, 1, 1, GET) + frame(CONTINUATION, 0, 1) * 2000, PROTOCOL),
    "expanding block": (
        frame(HEADERS, 5, 1, GET + b"\x40\x01a\x7f\x81\x1e" + b"b" * 3968 + b"\xbe" * 999),
        CALM,
    ),
    "cut block": (frame(HEADERS, 5, 1, b"\x3f\xff"), COMPRESSION),
    "unknown index": (frame(HEADERS, 5, 1, b"\xf0"), COMPRESSION),
    "too much padding": (frame(HEADERS, 5 | PADDED, 1, b"\x09" + GET), PROTOCOL),
    "short ping": (frame(PING, payload=b"a"), SIZE),
    "odd settings": (frame(SETTINGS, payload=b"a"), SIZE),
    "many settings": (frame(SETTINGS) * 2000, CALM),
    "huge window": (frame(WINDOW, payload=LARGEST.to_bytes(4)), FLOW),
    "push": (frame(PUSH, 4, 1, bytes(4)), PROTOCOL),
}


@pytest.mark.parametrize("name", VIOLATIONS)
def test_a_violation_ends_its_connection_only(client, server, name):
    data, code = VIOLATIONS[name]
    with server.logging_nothing():
        client.send(data)
        assert client.error() == code


def test_each_wait_is_bounded():
    flags = [f"--{name}=500ms" for name in ("header-timeout", "body-timeout", "send-timeout")]
    with (
        Probe("--http2", "--timeout-keep-alive=500ms", *flags) as server,
        Client(server, window=0) as client,
        Client(server) as unfinished,
    ):
        unfinished.send(frame(HEADERS, 1, 1, GET))
        unread, unsent = client.open(fields("/say?x")), client.open(fields("/echo", method="POST"), end=False)
        assert (client.answer(unread).reset, client.answer(unsent).status) == (CANCEL, 408)
        assert unfinished.error() == PROTOCOL
        client.until(lambda: len(client.goaways) == 2)
        assert client.goaways == [(LARGEST, NO_ERROR), (unsent, NO_ERROR)] and client.read() == b""
