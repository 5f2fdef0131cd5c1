import json
import socket

import pytest

from supervisor.protocols.forwarded import Trust
from tests.protocols.probing import Probe
from tests.support.wire import Wire, ask, open_websocket, request

FORWARDED = request("/who", "X-Forwarded-For: 192.0.2.1", "X-Forwarded-Proto: https")


@pytest.mark.parametrize(
    ("hops", "client"),
    [
        (b"192.0.2.1", ("192.0.2.1", 0)),
        (b"198.51.100.6, 192.0.2.1, 10.1.2.3", ("192.0.2.1", 0)),
        (b"10.0.0.2,fd00::1", ("10.0.0.2", 0)),
        (b"192.0.2.1:4711", ("192.0.2.1", 4711)),
        (b"2001:db8::1, ::ffff:10.0.0.1", ("2001:db8::1", 0)),
        (b"[2001:db8::1]:80", ("2001:db8::1", 80)),
        (b"192.0.2.1, unknown, 10.0.0.1", ("10.0.0.1", 0)),
        *[(bad, None) for bad in (b"", b'<b>"', b"fe80::1%x y", b"192.0.2.1:99999", b"\xff", b"1.2.3")],
    ],
)
def test_the_client_is_the_first_stranger_from_the_right(hops, client):
    assert Trust("10.0.0.0/8,fd00::/8").read(hops, b"")[0] == client


@pytest.mark.parametrize(
    ("allowed", "hops", "client"),
    [
        ("*", b"10.0.0.1, 203.0.113.9", "203.0.113.9"),
        ("*", b"192.0.2.66, 203.0.113.9, 172.16.0.1, 100.64.0.1, fd00::1, ::1", "203.0.113.9"),
        ("*", b"192.168.0.5, 10.0.0.1", "192.168.0.5"),
        ("*,198.51.100.0/24", b"192.0.2.66, 203.0.113.9, 198.51.100.1", "203.0.113.9"),
        ("0.0.0.0/0,::/0", b"192.0.2.66, 2001:db8::1, 203.0.113.9", "192.0.2.66"),
    ],
)
def test_trusting_any_peer_does_not_let_a_client_choose_its_address(allowed, hops, client):
    assert Trust(allowed).read(hops, b"")[0] == (client, 0)


def test_nor_does_it_behind_a_proxy_that_passes_headers_on_untouched():
    with Probe("--proxy-protocol", "--forwarded-allow-ips", "*") as server:
        seen = ask(server, b"PROXY TCP4 203.0.113.9 10.0.0.1 4711 80\r\n" + FORWARDED).json()
    assert (seen["client"][0], seen["scheme"]) == ("203.0.113.9", "http")


def test_who_is_trusted():
    peers = [None, ("127.0.0.9", 1), ("::ffff:127.0.0.1", 1), ("::1", 1), ("fe80::1%lo", 1)]
    covered = {
        text: [Trust(text).covers(peer) for peer in peers] for text in ("", "*", "unix", "127.0.0.0/8")
    }
    assert covered == {
        "": [False] * 5,
        "*": [True] * 5,
        "unix": [True, False, False, False, False],
        "127.0.0.0/8": [False, True, True, False, False],
    }


def test_the_headers_count_for_their_own_request_only(probe):
    with Wire(probe) as wire:
        seen = [wire.ask(data).json() for data in (FORWARDED, request("/who"))]
        assert [(each["client"][0], each["scheme"]) for each in seen] == [
            ("192.0.2.1", "https"),
            ("127.0.0.1", "http"),
        ]
        repeated = request("/who", "X-Forwarded-For: 192.0.2.9", "X-Forwarded-For: 127.0.0.2")
        assert wire.ask(repeated).json()["client"] == ["192.0.2.9", 0]
    with open_websocket(probe, "/who_by_websocket", {"X-Forwarded-Proto": "https"}) as wire:
        assert json.loads(wire.frame()[1])["scheme"] == "wss"


@pytest.mark.parametrize("flag", ["--no-proxy-headers", "--forwarded-allow-ips=10.0.0.0/8"])
def test_others_are_not_believed(flag):
    with Probe(flag) as server:
        seen = ask(server, FORWARDED).json()
    assert (seen["client"][0], seen["scheme"]) == ("127.0.0.1", "http")


def test_a_unix_socket_is_trusted_by_default(folder):
    with Probe(bind=f"unix:{folder}/s"), socket.socket(socket.AF_UNIX) as sock:
        sock.connect(f"{folder}/s")
        sock.sendall(request("/who", "X-Forwarded-For: 192.0.2.1", version="1.0"))
        assert b'"client": ["192.0.2.1", 0]' in sock.makefile("rb").read()
