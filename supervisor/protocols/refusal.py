"""A request that the server turns down itself, and what it answers."""

from http import HTTPStatus

from supervisor.protocols.asgi import Peer
from supervisor.system.log import logger

PLAIN_TEXT = (b"content-type", b"text/plain; charset=utf-8")


class Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status = status
        self.reason = reason
        self.body = f"{HTTPStatus(status).phrase}: {reason}\n".encode()

    def log(self, client: Peer) -> None:
        logger.debug("Refused a request from %s with %d: %s", client, self.status, self.reason)
