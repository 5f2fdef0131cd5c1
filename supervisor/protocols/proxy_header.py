"""Reads the header of HAProxy's PROXY protocol, version 1 or 2."""

import re
import socket
import struct
from typing import NamedTuple

from supervisor.protocols.asgi import Peer

_V1 = b"PROXY "
_V2 = b"\r\n\r\n\0\r\nQUIT\n"
_LONGEST_V1 = 107
_V2_FIXED = struct.Struct("!12xBBH")
_V2_LOCAL, _V2_PROXY = 0x20, 0x21
_V2_TCP = {
    0x11: (socket.AF_INET, struct.Struct("!4s4sHH")),
    0x21: (socket.AF_INET6, struct.Struct("!16s16sHH")),
}
_V2_UNNAMED = (0x00, 0x31)  # The unspecified family and Unix streams name no address that we can use.

_split_v1 = re.compile(rb"PROXY TCP([46]) ([!-~]+) ([!-~]+) (0|[1-9]\d{0,4}) (0|[1-9]\d{0,4})").fullmatch


class ProxyHeaderError(ValueError):
    pass


class ProxyHeader(NamedTuple):
    size: int
    client: Peer = None
    """None if the proxy names no address, as for its own health checks."""
    server: Peer = None


def parse_proxy_header(data: bytes | bytearray) -> ProxyHeader | None:
    """The header at the start of `data`, or None if more must come. Raises ProxyHeaderError."""
    if _V2.startswith(data[: len(_V2)]):
        return _parse_v2(data)
    if _V1.startswith(data[: len(_V1)]):
        return _parse_v1(bytes(data[:_LONGEST_V1]))
    raise ProxyHeaderError("it does not begin with a PROXY header")


def _parse_v1(data: bytes) -> ProxyHeader | None:
    line, ending, _ = data.partition(b"\r\n")
    if not ending:
        if len(data) == _LONGEST_V1:
            raise ProxyHeaderError("its PROXY line is too long")
        return None
    if line.split(b" ")[1] == b"UNKNOWN":
        return ProxyHeader(len(line) + 2)
    if not (match := _split_v1(line)) or max(int(match[4]), int(match[5])) > 65535:
        raise ProxyHeaderError("its PROXY line is malformed")
    family = socket.AF_INET if match[1] == b"4" else socket.AF_INET6
    try:
        source, destination = (socket.inet_pton(family, text.decode()) for text in match.group(2, 3))
    except OSError:
        raise ProxyHeaderError("its PROXY line has an invalid address") from None
    return _named(len(line) + 2, family, source, destination, int(match[4]), int(match[5]))


def _parse_v2(data: bytes | bytearray) -> ProxyHeader | None:
    if len(data) < _V2_FIXED.size:
        return None
    command, kind, length = _V2_FIXED.unpack_from(data)
    size = _V2_FIXED.size + length
    if command == _V2_LOCAL or (command == _V2_PROXY and kind in _V2_UNNAMED):
        return ProxyHeader(size) if len(data) >= size else None
    if command != _V2_PROXY or kind not in _V2_TCP:
        raise ProxyHeaderError("its PROXY header has an unknown version, command or protocol")
    family, addresses = _V2_TCP[kind]
    if length < addresses.size:
        raise ProxyHeaderError("its PROXY header is too short for its addresses")
    return _named(size, family, *addresses.unpack_from(data, _V2_FIXED.size)) if len(data) >= size else None


def _named(size: int, family: int, source: bytes, destination: bytes, *ports: int) -> ProxyHeader:
    client = socket.inet_ntop(family, source), ports[0]
    return ProxyHeader(size, client, (socket.inet_ntop(family, destination), ports[1]))
