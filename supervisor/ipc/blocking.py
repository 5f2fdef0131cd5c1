"""A channel end for code with no event loop: a template, a worker before its loop runs, and the commands."""

import os
import socket
from collections import deque
from collections.abc import Mapping
from typing import Any

from supervisor.ipc.framing import DescriptorNames, FrameError, FrameReader, Message, encode_frame
from supervisor.system.descriptors import MOST_IN_A_MESSAGE


class BlockingChannel:
    def __init__(self, sock: socket.socket, expected: Any) -> None:
        self.socket = sock
        self._reader = FrameReader(expected | DescriptorNames)
        self._messages: deque[Any] = deque()
        self._descriptors: list[int] = []
        self._names: list[str] = []

    def send(self, message: Message) -> None:
        self.socket.sendall(encode_frame([message]))

    def send_descriptors(self, message: Message, descriptors: Mapping[str, int]) -> None:
        frame = encode_frame([DescriptorNames(list(descriptors)), message])
        socket.send_fds(self.socket, [frame], list(descriptors.values()))

    def receive(self) -> Any:
        """The next message. Raises EOFError once the peer has closed."""
        while not self._messages:
            # This never reads past the frame, so that a Channel can take the socket over afterwards.
            data, descriptors, _, _ = socket.recv_fds(self.socket, self._reader.missing, MOST_IN_A_MESSAGE)
            if not data:
                raise EOFError
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            self._descriptors += descriptors
            self._messages.extend(self._reader.feed(data))
        if isinstance(self._messages[0], DescriptorNames):
            self._names = self._messages.popleft().names
        return self._messages.popleft()

    def take_descriptors(self) -> dict[str, int]:
        """The descriptors that came with the last message. The caller now owns them."""
        if len(self._names) != len(self._descriptors):
            raise FrameError(f"{len(self._descriptors)} descriptors came for {len(self._names)} names")
        named = dict(zip(self._names, self._descriptors, strict=True))
        self._names, self._descriptors = [], []
        return named
