"""Request lines and headers: the scope they become, and the ones that are refused."""

import pytest

from tests.protocols.probing import Probe
from tests.support.wire import Wire, ask, request


def test_the_scope_describes_the_request(probe):
    with Wire(probe) as wire:
        sent = request("/caf%C3%A9/a%2Fb?x=%20&y=?", "X-One: \t a b \t", "x-one:2", "Empty:", "High: \xe9")
        scope = wire.ask(sent).json()
        client = list(wire.socket.getsockname())
    expected = {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": "1.1",
        "method": "GET",
        "scheme": "http",
        "path": "/café/a/b",
        "raw_path": "/caf%C3%A9/a%2Fb",
        "query_string": "x=%20&y=?",
        "root_path": "",
        "headers": [["host", "test"], ["x-one", "a b"], ["x-one", "2"], ["empty", ""], ["high", "\xe9"]],
        "client": client,
        "server": [probe.host, probe.port],
        "state": {},
    }
    assert {name: scope[name] for name in expected} == expected


def test_changes_to_a_scope_never_reach_a_later_request(probe):
    with Wire(probe) as wire:
        before = wire.ask(request()).json()
        assert wire.ask(request("/spoil_scope")).status == 200
        assert wire.ask(request()).json() == before


def test_the_root_path_is_part_of_the_path():
    with Probe("--root-path", "/api") as server:
        scope = server.json("/a%20b?c")
    assert (scope["root_path"], scope["path"], scope["raw_path"]) == ("/api", "/api/a b", "/api/a%20b")


@pytest.mark.parametrize(
    ("method", "target", "path", "query", "host"),
    [
        ("GET", "//a/../b", "//a/../b", "", "test"),
        ("GET", "/%ff%zz", "/\ufffd%zz", "", "test"),
        ("GET", "http://other:81/a?b", "/a", "b", "other:81"),
        ("GET", "HTTP://other", "/", "", "other"),
        ("GET", "http://[::1]?b", "/", "b", "[::1]"),
        ("OPTIONS", "*", "*", "", "test"),
        ("PROPFIND", "/a", "/a", "", "test"),
        ("QUERY", "/a", "/a", "", "test"),
    ],
)
def test_each_form_of_target_is_understood(probe, method, target, path, query, host):
    scope = ask(probe, request(target, method=method)).json()
    assert (scope["method"], scope["path"], scope["query_string"]) == (method, path, query)
    assert scope["headers"] == [["host", host]]


@pytest.mark.parametrize("host", ["", "a.example:80", "[::1]:80", "10.0.0.1", "under_score"])
def test_a_valid_host_is_accepted(probe, host):
    scope = ask(probe, f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n".encode()).json()
    assert scope["headers"] == [["host", host]]


def test_http_1_0_needs_no_host(probe):
    assert ask(probe, b"GET / HTTP/1.0\r\n\r\n").json()["http_version"] == "1.0"


def test_empty_lines_before_a_request_are_ignored(probe):
    assert ask(probe, b"\r\n\r\n" + request("/say?hi")).body == b"hi"


def test_a_request_line_of_8000_bytes_is_served(probe):
    assert ask(probe, request("/say?" + "a" * 8000)).body == b"a" * 8000


REFUSED = {
    "no host": (400, b"GET / HTTP/1.1\r\n\r\n"),
    "no host beside an absolute target": (400, b"GET http://a/ HTTP/1.1\r\n\r\n"),
    "the same host twice": (400, request("/", "Host: test")),
    "two hosts in HTTP/1.0": (400, request("/", "host: other", version="1.0")),
    "space in host": (400, b"GET / HTTP/1.1\r\nHost: a b\r\n\r\n"),
    "path in host": (400, b"GET / HTTP/1.1\r\nHost: a/b\r\n\r\n"),
    "user in host": (400, b"GET / HTTP/1.1\r\nHost: a@b\r\n\r\n"),
    "word for a port": (400, b"GET / HTTP/1.1\r\nHost: a:b\r\n\r\n"),
    "user in target": (400, request("http://user@a/")),
    "empty authority": (400, request("http:///a")),
    "https target on a plain connection": (421, request("https://test/")),
    "relative target": (400, request("a/b")),
    "asterisk without OPTIONS": (400, request("*")),
    "fragment": (400, request("/a#b")),
    "space in target": (400, request("/a b")),
    "tab in target": (400, request("/a\tb")),
    "CRLF in target": (400, request("/\r\nA:b")),
    "LF in target": (400, request("/\nA:b")),
    "LF in absolute target": (400, request("http://test/\nA:b")),
    "NUL in target": (400, request("/a\0")),
    "high byte in target": (400, request("/\xff")),
    "high byte in query": (400, request("/?\xff")),
    "space before colon": (400, request("/", "A : b")),
    "no colon": (400, request("/", "A")),
    "no name": (400, request("/", ": b")),
    "folded line": (400, request("/", "A: b", " c: d")),
    "folded empty value": (400, request("/", "A:", " c")),
    "space before first header": (400, b"GET / HTTP/1.1\r\n Host: a\r\n\r\n"),
    "NUL in value": (400, request("/", "A: b\0c")),
    "bare CR in value": (400, request("/", "A: b\rc")),
    "bare LF in value": (400, request("/", "A: b\nc: d")),
    "bare LF throughout": (400, b"GET / HTTP/1.1\nHost: a\n\n"),
    "HTTP/0.9": (400, b"GET /\r\n\r\n"),
    "lower-case version": (400, b"GET / http/1.1\r\nHost: a\r\n\r\n"),
    "another protocol": (400, b"GET / RTSP/1.0\r\nHost: a\r\n\r\n"),
    "TLS hello": (400, b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03"),
    "HTTP/2.0": (505, request(version="2.0")),
    "HTTP/3.0": (505, request(version="3.0")),
    "unknown method": (501, request(method="BREW")),
    "CONNECT": (501, request("test:443", method="CONNECT")),
    "unknown expectation": (417, request("/", "Expect: a-miracle")),
    "long target": (414, request("/" + "a" * 17_000)),
    "endless target": (414, b"GET /" + b"a" * 300_000),
    "large header": (431, request("/", "A: " + "b" * 66_000)),
    "endless header": (431, request()[:-2] + b"A: " + b"b" * 1_000_000),
    "many headers": (431, request("/", *["A: b"] * 200)),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_head_is_refused_and_the_connection_closed(probe, case):
    status, sent = REFUSED[case]
    with probe.logging_nothing(), Wire(probe) as wire:
        response = wire.ask(sent)
        assert (response.status, response.headers["connection"]) == (status, "close")
        assert "date" in response.headers
        assert wire.read() == b""


def test_the_refusal_of_a_head_request_has_no_body(probe):
    with Wire(probe, b"HEAD / HTTP/1.1\r\n\r\n") as wire:
        assert wire.head().status == 400
        assert wire.read() == b""


def test_the_limits_are_exact():
    def of_size(size):
        return request("/", "A: " + "b" * (size - len(request("/", "A: "))))

    with Probe("--max-url-size", 100, "--max-header-size", 1000, "--max-headers", 5) as server:
        assert [ask(server, request("/" * size)).status for size in (100, 101)] == [200, 414]
        assert [ask(server, of_size(size)).status for size in (1000, 1001)] == [200, 431]
        assert [ask(server, request("/", *["A: b"] * more)).status for more in (4, 5)] == [200, 431]
