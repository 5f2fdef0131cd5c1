"""A request that the server turns down itself, and what it answers."""

from http import HTTPStatus

from supervisor.protocols.site import Site

PLAIN_TEXT = (b"content-type", b"text/plain; charset=utf-8")


class Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status = status
        self.reason = reason

    def content(self, site: Site) -> tuple[bytes, bytes]:
        """The header lines and the body."""
        lines, _, _ = site.render([PLAIN_TEXT], site.date_line)
        return lines, f"{HTTPStatus(self.status).phrase}: {self.reason}\n".encode()
