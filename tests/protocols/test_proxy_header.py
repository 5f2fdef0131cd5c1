import struct
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.protocols.proxy_header import ProxyHeaderError, parse_proxy_header
from tests.protocols.probing import Probe
from tests.support.wire import CutShort, Wire, ask, request

SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"
V1 = b"PROXY TCP4 192.0.2.1 192.0.2.2 4711 443\r\n"


def v2(command, kind, payload):
    return SIGNATURE + struct.pack("!BBH", command, kind, len(payload)) + payload


@st.composite
def headers(draw):
    version = draw(st.sampled_from([4, 6]))
    source, destination = (draw(st.ip_addresses(v=version)) for _ in "12")
    ports = [draw(st.integers(0, 65535)) for _ in "12"]
    if draw(st.booleans()):
        data = f"PROXY TCP{version} {source} {destination} {ports[0]} {ports[1]}\r\n".encode()
    else:
        payload = source.packed + destination.packed + struct.pack("!HH", *ports) + draw(st.binary())
        data = v2(0x21, 0x11 if version == 4 else 0x21, payload)
    return data, (source, ports[0]), (destination, ports[1])


def outcome(data):
    try:
        return parse_proxy_header(data)
    except ProxyHeaderError:
        return "refused"


@given(headers(), st.binary())
def test_a_header_cut_at_any_byte_waits_for_the_rest(header, following):
    data, *ends = header
    assert all(parse_proxy_header(bytearray(data[:cut])) is None for cut in range(len(data)))
    size, *found = parse_proxy_header(data + following)
    assert (size, [(type(ends[0][0])(host), port) for host, port in found]) == (len(data), ends)


@given(headers(), st.integers(0, 60), st.binary(max_size=4), st.integers(0, 4))
def test_the_verdict_on_a_damaged_header_does_not_depend_on_the_cut(header, at, inserted, removed):
    data = header[0][:at] + inserted + header[0][at + removed :] + request("/" + "a" * 100)
    assert {outcome(data[:cut]) for cut in range(len(data))} <= {None, outcome(data)}


@pytest.mark.parametrize(
    "data",
    [
        request("/"),
        b"PROXY " + b"a" * 101,
        V1.replace(b"TCP4", b"TCP6"),
        V1.replace(b"4711", b"65536"),
        V1.replace(b"4711", b"047"),
        V1.replace(b" 443", b""),
        v2(0x22, 0x11, bytes(12)),
        v2(0x21, 0x12, bytes(12)),
        v2(0x21, 0x21, bytes(12)),
    ],
)
def test_a_bad_header_is_refused(data):
    assert outcome(data) == "refused"


def is_closed_unanswered(server, data):
    with Wire(server, data) as wire, suppress(CutShort):
        return wire.read() == b""
    return True


def test_the_addresses_reach_the_app_and_survive_a_move():
    flags = "--proxy-protocol", "--ready-path=/who", "--header-timeout=1s"
    with Probe(*flags) as server, Wire(server) as wire:
        for byte in V1:
            wire.send(bytes([byte]))
        # The header's client is a stranger, so its own claims count for nothing.
        before = wire.ask(request("/who", "X-Forwarded-For: 198.51.100.6")).json()
        assert (before["client"], before["server"]) == (["192.0.2.1", 4711], ["192.0.2.2", 443])
        for unnamed in b"PROXY UNKNOWN\r\n", v2(0x20, 0, b""):
            assert ask(server, unnamed + request("/who")).json()["client"][0] == "127.0.0.1"
        assert is_closed_unanswered(server, request("/")) and is_closed_unanswered(server, V1[:9])
        server.wait_for_log("does not begin with a PROXY header")

        server.command("reload")
        (worker,) = server.wait_settled(1)
        assert wire.ask(request("/who")).json() == before | {"pid": worker.pid} != before


def test_only_a_trusted_peer_may_send_one():
    with Probe("--proxy-protocol", "--forwarded-allow-ips=10.0.0.1") as server:
        assert is_closed_unanswered(server, V1 + request("/"))
        server.wait_for_log("from 127.0.0.1, since it is not in --forwarded-allow-ips")
