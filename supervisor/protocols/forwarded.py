"""Which peers may speak for a client, and what their X-Forwarded headers say."""

import ipaddress
import re
import socket
from functools import lru_cache

from supervisor.protocols.asgi import Peer

_MAPPED = bytes(10) + b"\xff\xff"
_SCHEMES = {b"http": "http", b"https": "https", b"ws": "http", b"wss": "https"}
_PRIVATE = (
    *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16"),
    *("::1", "fc00::/7", "fe80::/10"),
)
_with_port = re.compile(r"(?:\[(.+)\]|([0-9.]+))(?::([0-9]{1,5}))?").fullmatch


Forwarded = tuple[Peer, str | None]
"""The client and the scheme, where they are given."""


class Trust:
    """`*` trusts any peer. Of the addresses that a peer then names, only private ones count as further
    proxies: were all trusted, the search would end at the entry that the client wrote itself."""

    def __init__(self, allowed: str) -> None:
        items = set(allowed.split(",")) - {""}
        self._any_peer = "*" in items
        self._unix = bool(items & {"unix", "*"})
        self._networks: list[tuple[int, int]] = []
        for item in (*(items - {"unix", "*"}), *(_PRIVATE if self._any_peer else ())):
            network = ipaddress.ip_network(item, strict=False)
            first = _number(str(network.network_address)) or 0
            self._networks.append((first, ~int(network.hostmask)))
        self._covers_host = lru_cache(256)(self._check_host)  # Each proxied request asks this.

    def covers(self, peer: Peer) -> bool:
        """Whether the other end of a socket may name a client."""
        return self._any_peer or (self._unix if peer is None else self._covers_host(peer[0]))

    def covers_hop(self, hop: Peer) -> bool:
        """Whether a client that a proxy has named is another proxy, which may name a client in turn."""
        return self._unix if hop is None else self._covers_host(hop[0])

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
    except OSError, ValueError:
        return None
