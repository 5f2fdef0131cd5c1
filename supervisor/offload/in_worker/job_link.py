"""The private socket between a job and its caller. Its buffer is the backpressure, and its close is both
the cancellation and the news of a crash."""

import asyncio
import io
import os
import select
import socket
import struct
from collections.abc import Callable
from typing import Any

from supervisor.offload.errors import OffloadError
from supervisor.offload.in_worker.pickling import MAX_DESCRIPTORS, Packing, unpack
from supervisor.system import shared_memory
from supervisor.system.descriptors import EXHAUSTED, close_all

_HEADER = struct.Struct("III")  # Inline bytes, sections, descriptors.
_READ_SIZE = 64 * 1024
_RIGHTS_SIZE = socket.CMSG_SPACE(4 * (MAX_DESCRIPTORS + 2))
_LARGEST_ON_THE_LOOP = 2 * 1024 * 1024
_RETRY_DELAY = 0.02
_DONT_WAIT = int(socket.MSG_DONTWAIT)

Payload = tuple[bytearray, tuple[int, ...], list[int]]


class LinkClosed(ConnectionError):
    pass


class JobLink:
    """One task may send while another receives. `send` and `receive` are safe to cancel, and copy large
    values in a thread. The plain methods under them never wait."""

    def __init__(self, loop: asyncio.AbstractEventLoop, sock: socket.SocketType) -> None:
        self.socket = sock
        self.descriptor = sock.fileno()
        self.unsent: bytes | memoryview = b""
        self._loop = loop
        self._is_held_up = False
        self._received = bytearray()
        self._arrived: list[int] = []
        self._departing: list[int] = []
        self._waiting: dict[Callable[[int], object], asyncio.Future[None]] = {}

    def peer_has_left(self, or_stopped_sending: bool = False) -> bool:
        """Whether the other side has closed, even if what it sent is still unread."""
        poller = select.poll()
        poller.register(self.descriptor, getattr(select, "POLLRDHUP", 0) if or_stopped_sending else 0)
        return bool(poller.poll(0))

    # Sending

    async def send(self, value: object) -> None:
        await self.flush()
        await self.load(Packing(value))
        await self.flush()

    async def load(self, packing: Packing, memory: int | None = None) -> None:
        """Like `start`, for a loop that must not be held up by a large copy."""
        if sum(packing.sections) <= _LARGEST_ON_THE_LOOP:
            self.start(packing, memory)
        else:
            await asyncio.to_thread(packing.fill, self._stage(packing, memory))
            self._begin_writing(packing)

    def start(self, packing: Packing, memory: int | None = None, returning_self: bool = False) -> None:
        """Send what fits without a reader, and leave the rest `unsent`. A large value goes into `memory`."""
        if file := self._stage(packing, memory):
            packing.fill(file)
        if returning_self:
            self._departing.append(os.dup(self.descriptor))
        self._begin_writing(packing)

    def _stage(self, packing: Packing, memory: int | None) -> Any:
        close_all(self._departing)  # An earlier try may have failed.
        self._departing = packing.descriptors
        if not packing.sections:
            return None
        self._departing.append(shared_memory.create("job") if memory is None else os.dup(memory))
        return io.FileIO(os.dup(self._departing[-1]), "w")

    def _begin_writing(self, packing: Packing) -> None:
        if sections := packing.sections:
            header = _HEADER.pack(0, len(sections), len(self._departing))
            self.unsent = header + struct.pack(f"{len(sections)}Q", *sections)
        else:
            inline = b"".join(packing.pieces)
            self.unsent = _HEADER.pack(len(inline), 0, len(self._departing)) + inline
        self._write()

    async def flush(self) -> None:
        while self.unsent:
            if self._is_held_up:  # No event tells when others let go of what the kernel is short of.
                self._is_held_up = False
                await asyncio.sleep(_RETRY_DELAY)
            await self._until(self._loop.add_writer, self._loop.remove_writer)
            self._write()

    def _write(self) -> None:
        try:
            if departing := self._departing:
                rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack(f"{len(departing)}i", *departing)
                sent = self.socket.sendmsg([self.unsent], [rights], _DONT_WAIT)
                close_all(departing)
            else:
                sent = self.socket.send(self.unsent, _DONT_WAIT)
        except BlockingIOError:
            return
        except OSError as error:
            if error.errno in EXHAUSTED:
                self._is_held_up = True
                return
            raise LinkClosed(error.strerror) from None
        self.unsent = b"" if sent == len(self.unsent) else memoryview(self.unsent)[sent:]

    # Receiving

    async def receive(self) -> Any:
        while (payload := self.poll()) is None:
            await self._until(self._loop.add_reader, self._loop.remove_reader)
        return await open_payload(payload)

    def poll(self) -> Payload | None:
        """The arguments for `unpack`, if a whole value has come."""
        while (payload := self._next_payload() if self._received else None) is None:
            try:
                data, rights, _, _ = self.socket.recvmsg(_READ_SIZE, _RIGHTS_SIZE, _DONT_WAIT)
            except BlockingIOError:
                return None
            except OSError as error:
                raise LinkClosed(error.strerror) from None
            if not data:
                raise LinkClosed("closed")
            self._received += data
            for _, _, numbers in rights:
                for descriptor in memoryview(numbers).cast("i"):
                    os.set_inheritable(descriptor, False)
                    self._arrived.append(descriptor)
        return payload

    def _next_payload(self) -> Payload | None:
        received = self._received
        if len(received) < _HEADER.size:
            return None
        size, sections, count = _HEADER.unpack_from(received)
        start = _HEADER.size + 8 * sections
        if len(received) < start + size:
            return None
        if len(self._arrived) < count:
            raise OffloadError(f"process {os.getpid()} has no descriptor left to receive the job's data")
        sizes = struct.unpack_from(f"{sections}Q", received, _HEADER.size) if sections else ()
        payload = received[start : start + size], sizes, self._arrived[:count]
        del received[: start + size], self._arrived[:count]
        return payload

    async def _until(self, add: Callable[..., object], remove: Callable[[int], object]) -> None:
        if self.socket.fileno() < 0:
            raise LinkClosed("closed")
        ready = self._waiting[remove] = self._loop.create_future()
        add(self.descriptor, _wake, ready)
        try:
            await ready
        finally:
            if self._waiting.pop(remove, None):
                remove(self.descriptor)

    def close(self) -> None:
        # The loop must forget the number before another socket gets it.
        while self._waiting:
            remove, ready = self._waiting.popitem()
            remove(self.descriptor)
            _wake(ready)
        self.socket.close()
        close_all(self._arrived)
        close_all(self._departing)


async def open_payload(payload: Payload) -> Any:
    if payload[1] and payload[1][0] > _LARGEST_ON_THE_LOOP:
        # The thread must run, and close the descriptors, even if the caller gives up.
        return await asyncio.shield(asyncio.to_thread(unpack, *payload))
    return unpack(*payload)


def _wake(ready: asyncio.Future[None]) -> None:
    if not ready.done():
        ready.set_result(None)
