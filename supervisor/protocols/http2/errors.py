"""The two ways in which a client can break the rules of HTTP/2."""


class Violation(Exception):
    """The client broke the protocol, or passed a limit, in a way that ends the connection."""

    def __init__(self, code: int, reason: str) -> None:
        self.code = code
        self.reason = reason


class Malformed(Exception):
    """A request breaks the rules of HTTP/2. That ends its stream only."""
