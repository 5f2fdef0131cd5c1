"""Where a request's body ends, and what happens when that is in doubt."""

import random

import pytest

from tests.support.wire import Wire, ask, post, request

CHUNKED = "Transfer-Encoding: chunked"
HELLO = b"5\r\nhello\r\n0\r\n\r\n"
NEXT = request("/say?next")
H2C = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk")

ACCEPTED = {
    "sized": post("/echo", body=b"hello"),
    "leading zeros": post("/echo", "Content-Length: 005") + b"hello",
    "stray line after": post("/echo", body=b"hello") + b"\r\n",
    "GET with a body": request("/echo", body=b"hello"),
    "chunked": post("/echo", CHUNKED) + b"2\r\nhe\r\n003\r\nllo\r\n000\r\n\r\n",
    "coding in capitals": post("/echo", "Transfer-Encoding: CHUNKED") + HELLO,
    "extensions": post("/echo", CHUNKED) + b'5;a;b=c;d="e;\\"f"\r\nhello\r\n0;g=h\r\n\r\n',
    "trailers": post("/echo", CHUNKED) + b"5\r\nhello\r\n0\r\nDigest: a\r\nOther: b\r\n\r\n",
    "h2c, sized": post("/echo", *H2C, body=b"hello"),
    "h2c, chunked": post("/echo", *H2C, CHUNKED) + HELLO,
}


@pytest.mark.parametrize("case", ACCEPTED)
def test_a_body_is_delivered_and_the_next_request_found(probe, case):
    with Wire(probe, ACCEPTED[case] + NEXT) as wire:
        assert [wire.response().body for _ in range(2)] == [b"hello", b"next"]


def test_trailers_are_not_merged_into_the_headers(probe):
    scope = ask(probe, post("/", CHUNKED) + b"0\r\nX-Admin: yes\r\n\r\n").json()
    assert [name for name, _ in scope["headers"]] == ["host", "transfer-encoding"]


def test_a_request_without_framing_has_no_body(probe):
    with Wire(probe, post("/echo") + NEXT) as wire:
        assert [wire.response().body for _ in range(2)] == [b"", b"next"]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_large_body_arrives_intact(probe, chunked):
    body = random.Random(1).randbytes(3_000_000) + b"\r\n0\r\n\r\n" + NEXT
    framed = post("/echo", CHUNKED) + b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    assert ask(probe, framed if chunked else post("/echo", body=body)).body == body


@pytest.mark.parametrize("size", [1, 20_000])
def test_a_body_that_the_app_ignores_is_never_taken_for_a_request(probe, size):
    with Wire(probe, post("/say?first", body=request("/say?smuggled") * size) + NEXT) as wire:
        assert [wire.response().body for _ in range(2)] == [b"first", b"next"]


REFUSED = {
    "length and chunked": (400, post("/echo", "Content-Length: 3", CHUNKED) + HELLO),
    "chunked and length": (400, post("/echo", CHUNKED, "Content-Length: 3") + HELLO),
    "length and chunked under h2c": (400, post("/echo", *H2C, CHUNKED, "Content-Length: 3") + HELLO),
    "empty coding and length": (400, post("/echo", "Transfer-Encoding:", body=b"hello")),
    "two lengths": (400, post("/echo", "Content-Length: 0", body=b"hello")),
    **{
        f"length {length!r}": (400, post("/echo", f"Content-Length: {length}") + b"hello")
        for length in ("", "-5", "+5", "0x5", "5, 6", "5 5", "5.0", "1_0", "\xb2", "9" * 30)
    },
    **{
        f"coding {coding!r}": (400, post("/echo", f"Transfer-Encoding: {coding}") + HELLO)
        for coding in ("", "gzip", "identity", "chunked, gzip", "xchunked", '"chunked"', "\x0bchunked")
    },
    "chunked, then another line": (400, post("/echo", CHUNKED, "Transfer-Encoding: identity") + HELLO),
    "space before the colon": (400, post("/echo", "Transfer-Encoding : chunked") + HELLO),
    "folded coding": (400, post("/echo", "Transfer-Encoding:", " chunked") + HELLO),
    "chunked in HTTP/1.0": (400, post("/echo", CHUNKED, "Connection: keep-alive", version="1.0") + HELLO),
    "unknown coding": (501, post("/echo", "Transfer-Encoding: gzip, chunked") + HELLO),
    **{
        f"chunk size {size!r}": (400, post("/echo", CHUNKED) + size + b"\r\nhello\r\n0\r\n\r\n")
        for size in (b"", b"-5", b"+5", b"0x5", b" 5", b"4", b"g", b"1" + b"0" * 15 + b"5", b"5;a\nb")
    },
    "bare LF after the size": (400, post("/echo", CHUNKED) + b"5\nhello\r\n0\r\n\r\n"),
    "bare LF after the data": (400, post("/echo", CHUNKED) + b"5\r\nhello\n0\r\n\r\n"),
    "bare LF ends the body": (400, post("/echo", CHUNKED) + b"0\r\n\n"),
    "request for a trailer": (400, post("/echo", CHUNKED) + b"0\r\n"),
    "endless trailer": (431, post("/echo", CHUNKED) + b"0\r\nA: " + b"b" * 1_000_000),
    "endless extension": (431, post("/echo", CHUNKED) + b"5;" + b"b" * 1_000_000),
}


@pytest.mark.parametrize("case", REFUSED)
def test_doubtful_framing_is_refused_and_nothing_after_it_is_served(probe, case):
    status, sent = REFUSED[case]
    with probe.logging_nothing(), Wire(probe, sent + NEXT) as wire:
        assert wire.response().status == status
        assert wire.read() == b""


def test_a_bad_chunk_after_the_response_closes_without_a_second_response(probe):
    with Wire(probe) as wire:
        assert wire.ask(post("/say?early", CHUNKED)).body == b"early"
        wire.send(b"zz\r\n" + NEXT)
        assert wire.read() == b""


@pytest.mark.parametrize(("framing", "body"), [("Content-Length: 5", b"hello"), (CHUNKED, HELLO)])
def test_100_continue_is_sent_when_the_app_asks_for_the_body(probe, framing, body):
    with Wire(probe) as wire:
        interim = wire.ask(post("/echo", "Expect: 100-Continue", framing))
        assert interim.status == 100
        assert not interim.headers.keys() & {"content-length", "transfer-encoding"}
        assert wire.ask(body).body == b"hello"
        assert wire.ask(NEXT).body == b"next"


def test_an_answer_in_place_of_100_continue_ends_the_connection(probe):
    with Wire(probe) as wire:
        response = wire.ask(post("/status?413", "Expect: 100-continue", "Content-Length: 5"))
        assert (response.status, response.headers["connection"]) == (413, "close")
        assert wire.read() == b""


def test_100_continue_waits_for_earlier_responses(probe):
    with Wire(probe, request("/sleep?0.05") + post("/echo", "Expect: 100-continue", CHUNKED)) as wire:
        assert [wire.response().status for _ in range(2)] == [200, 100]
        assert wire.ask(HELLO).body == b"hello"


def test_an_http_1_0_client_gets_no_100_continue(probe, key):
    head = post(f"/listen?{key}", "Expect: 100-continue", "Content-Length: 5", version="1.0")
    with Wire(probe, head) as wire:
        probe.wait_for_note(key, "listening")
        wire.half_close()
        assert b" 100 " not in wire.read()
