"""A channel end for code with no event loop: a template, a worker before its loop runs, and the commands."""

import os
import socket
from collections import deque
from typing import Any

from supervisor.ipc.framing import FrameReader, Message, encode_frame
from supervisor.system.descriptors import MOST_IN_A_MESSAGE


class BlockingChannel:
    def __init__(self, sock: socket.socket, expected: Any) -> None:
        self.socket = sock
        self._reader = FrameReader(expected)
        self._messages: deque[Any] = deque()
        self._descriptors: list[int] = []

    def send(self, message: Message) -> None:
        self.socket.sendall(encode_frame([message]))

    def receive(self) -> Any:
        """The next message. Raises EOFError once the peer has closed."""
        while not self._messages:
            # Never reads past the frame, so that a Channel can take the socket over afterwards.
            data, descriptors, _, _ = socket.recv_fds(self.socket, self._reader.missing, MOST_IN_A_MESSAGE)
            if not data:
                raise EOFError
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            self._descriptors += descriptors
            self._messages.extend(self._reader.feed(data))
        return self._messages.popleft()

    def take_descriptors(self) -> list[int]:
        """The descriptors that came with the last message. The caller now owns them."""
        descriptors, self._descriptors = self._descriptors, []
        return descriptors
