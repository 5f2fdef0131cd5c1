"""Which peers may speak for a client, and what their X-Forwarded headers say."""

import ipaddress
import re
import socket
from functools import lru_cache

from supervisor.protocols.asgi import Peer

_MAPPED = bytes(10) + b"\xff\xff"
_SCHEMES = {b"http": "http", b"https": "https", b"ws": "http", b"wss": "https"}
_with_port = re.compile(r"(?:\[(.+)\]|([0-9.]+))(?::([0-9]{1,5}))?").fullmatch


Forwarded = tuple[Peer, str | None]
"""The client and the scheme, where they are given."""


class Trust:
    def __init__(self, allowed: str) -> None:
        items = set(allowed.split(",")) - {""}
        self._unix = bool(items & {"unix", "*"})
        self._networks: list[tuple[int, int]] = []
        for item in items - {"unix"}:
            network = ipaddress.ip_network("::/0" if item == "*" else item, strict=False)
            first = _number(str(network.network_address)) or 0
            self._networks.append((first, ~int(network.hostmask)))
        self._covers_host = lru_cache(256)(self._check_host)  # Asked for each request that a proxy sends.

    def covers(self, peer: Peer) -> bool:
        return self._unix if peer is None else self._covers_host(peer[0])

    def _check_host(self, host: str) -> bool:
        number = _number(host.partition("%")[0])
        return number is not None and self._covers(number)

    def _covers(self, number: int) -> bool:
        for first, mask in self._networks:  # noqa: SIM110 - A generator would double the cost.
            if number & mask == first:
                return True
        return False

    def read(self, hops: bytes, schemes: bytes) -> Forwarded:
        """Each proxy appends its own peer, so only the entries up to the first stranger, counted from
        the right, are known to be true."""
        client = None
        for hop in reversed(hops.decode("latin-1").split(",")):
            host, port = hop.strip(), 0
            if ":" in host and (match := _with_port(host)):
                host, port = match[1] or match[2], int(match[3] or 0)
            if (number := _number(host)) is None or port > 65535:
                break
            client = host, port
            if not self._covers(number):
                break
        return client, _SCHEMES.get(schemes) or _SCHEMES.get(schemes.rpartition(b",")[2].strip().lower())


def _number(host: str) -> int | None:
    """An address as 128 bits, with IPv4 mapped into IPv6 as a dual-stack socket reports it."""
    try:
        if ":" in host:
            return int.from_bytes(socket.inet_pton(socket.AF_INET6, host))
        return int.from_bytes(_MAPPED + socket.inet_pton(socket.AF_INET, host))
    except (OSError, ValueError):
        return None
