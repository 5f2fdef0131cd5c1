"""A request that the server turns down itself, and what it answers."""

from http import HTTPStatus

from supervisor.protocols.host import Host

PLAIN_TEXT = (b"content-type", b"text/plain; charset=utf-8")


class Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status = status
        self.reason = reason

    def content(self, host: Host) -> tuple[bytes, bytes]:
        """The header lines and the body."""
        lines, _, _ = host.render([PLAIN_TEXT], host.date_line)
        return lines, f"{HTTPStatus(self.status).phrase}: {self.reason}\n".encode()
