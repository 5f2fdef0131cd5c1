"""The host's connection to the shared state. It runs on a thread of its own, and takes calls from any."""

import socket
from typing import Any

from supervisor.cluster.in_worker.remote import connect
from supervisor.cluster.in_worker.state import SharedState
from supervisor.cluster.in_worker.threads import BlockingState, LinkThread, waited_for
from supervisor.cluster.in_worker.topics import publish_on


class Shared(LinkThread):
    def __init__(self, control: socket.socket) -> None:
        super().__init__("supervisor state", connect(control))
        self.state = SharedState(lambda: self.link)
        self.blocking_state = BlockingState(self.state, lambda: self.link)
        self.blocking_publish = waited_for(self.publish, lambda: self.link)

    async def publish(self, topic: str, message: object, *, type: Any = None) -> None:
        await publish_on(self.link, topic, message, type)
