"""A request gets the same scope, or the same refusal, whichever version of HTTP carries it."""

import pytest

from supervisor.protocols.http1.head import HeadParser
from supervisor.protocols.http2 import fields
from supervisor.protocols.refusal import Refusal
from supervisor.settings import Settings

PARSER = HeadParser(Settings(app="a:b", max_url_size=64, max_headers=4))
PRINTABLE_OR_HIGH = [bytes([byte]) for byte in range(33, 256)]


def outcome(read):
    try:
        head = read()
        scope = PARSER.rules.build_scope(head, ("127.0.0.1", 1), ("127.0.0.1", 2), None, {})
    except Refusal as refusal:
        return refusal.status, refusal.reason
    return scope | {"http_version": None}, head[3].body_length, head[3].expects_continue


def assert_alike(method=b"GET", target=b"/", headers=()):
    lines = b"".join(b"%b: %b\r\n" % header for header in headers)
    text = b"%b %b HTTP/1.1\r\nhost: a\r\n%b\r\n" % (method, target, lines)
    block = [(b":method", method), (b":scheme", b"http"), (b":authority", b"a"), (b":path", target), *headers]
    assert outcome(lambda: fields.read_head(block, PARSER.rules)) == outcome(lambda: PARSER.parse(text))


def test_methods():
    for method in {*fields._METHODS, *fields._FOREIGN_METHODS, b"CONNECT", b"BREW", b"GETS", b"get"}:
        assert_alike(method)


@pytest.mark.parametrize("start", [b"/", b"/?", b"/#"])
def test_bytes_in_a_target(start):
    for byte in PRINTABLE_OR_HIGH:
        assert_alike(target=start + byte)


def test_bytes_in_a_value():
    for byte in set(range(256)) - set(b"\0\r\n"):
        assert_alike(headers=[(b"x", b"a%cb" % byte)])


@pytest.mark.parametrize("name", [b"content-length", b"expect", b"x-forwarded-for", b"accept-encoding"])
def test_headers_that_concern_the_server(name):
    values = [b"", b"0", b"7", b"1,1", b"x", b"9" * 20, b"0" * 30, b"100-continue", b"10.0.0.1"]
    for first in values:
        assert_alike(headers=[(name, first)])
        for second in values:
            assert_alike(headers=[(name, first), (name, second)])


def test_limits_and_the_asterisk():
    for size in (63, 64):
        assert_alike(target=b"/" + b"a" * size)
    for count in (3, 4):
        assert_alike(headers=[(b"x", b"1")] * count)
    for method in (b"GET", b"OPTIONS"):
        assert_alike(method, b"*")
