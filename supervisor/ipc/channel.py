"""A channel end on an event loop: typed messages over a Unix stream socket, batched per loop tick."""

import asyncio
import logging
import os
import socket
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from operator import or_
from typing import Any, get_args

from supervisor.ipc.framing import (
    DescriptorNames,
    FrameError,
    FrameReader,
    Message,
    encode_frame,
    encode_frame_head,
)
from supervisor.system.descriptors import EXHAUSTED, close_all
from supervisor.system.log import logger

# Frames and reads stay small so that one busy peer holds the receiver's loop for a millisecond or two.
_BATCH_WEIGHT = 64 * 1024
_MESSAGE_WEIGHT = 128
_READ_SIZE = 32 * 1024
_LARGEST_READ = 1024 * 1024
_RETRY_DELAY = 0.02


class Channel:
    """Never blocks. Senders bound their output by watching `backlog` and `on_drained`."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        sock: socket.socket,
        on_close: Callable[[], None],
        *,
        is_ours: bool = True,
    ) -> None:
        """A peer that is not ours, such as a control client, is cut off for a bad message, without a log."""
        self.backlog = 0
        """Bytes that the socket has not taken yet."""
        self.on_drained: Callable[[], object] | None = None
        """Called when a backlog is gone, whether sent or dropped with a peer that has closed."""
        self.closed = False
        self._handlers: dict[type, list[Callable[[Any], object]]] = {}
        self._on_close = on_close
        self._loop = loop
        self._socket = sock
        self._reader = FrameReader(None, _report_unreadable if is_ours else None)
        self._log_level = logging.ERROR if is_ours else logging.DEBUG
        self._batch: list[Message] = []
        self._batch_weight = 0
        self._flush_is_due = False
        self._unsent: deque[tuple[bytes | bytearray, list[int]]] = deque()
        self._sent_of_first = 0
        self._awaits_room = False
        self._retry: asyncio.TimerHandle | None = None
        sock.setblocking(False)
        self.resume_reading()

    def listen(self, kinds: Any, handler: Callable[[Any], object]) -> None:
        """Accept a type of message, or a union of them. Several handlers may listen for one type."""
        for kind in get_args(kinds) or [kinds]:
            self._handlers.setdefault(kind, []).append(handler)
        self._reader.expect(reduce(or_, self._handlers))

    def send(self, message: Message, size: int = 0) -> None:
        """Queue a message for the end of this loop tick. Give the `size` of any large payload."""
        self._batch.append(message)
        self._batch_weight += size + _MESSAGE_WEIGHT
        if self._batch_weight >= _BATCH_WEIGHT:
            self.flush()
        elif not self._flush_is_due:
            self._flush_is_due = True
            self._loop.call_soon(self._end_tick)

    def send_now(self, message: Message) -> None:
        self._batch.append(message)
        self.flush()

    def send_with_next(self, message: Message, size: int) -> None:
        """Queue a message until something else is sent, or the batch is full, or the caller flushes."""
        was_due, self._flush_is_due = self._flush_is_due, True
        self.send(message, size)
        self._flush_is_due = was_due

    def send_with_payload(self, message: Message, payload: bytes) -> None:
        """Send `payload` in place of the message's empty last field. Many channels can share one copy."""
        self.flush()
        if not self.closed:
            self._write(encode_frame_head(message, len(payload)), [])
            self._write(payload, [])

    def send_descriptors(self, message: Message, descriptors: Mapping[str, int]) -> None:
        """Send copies of `descriptors` with a message, to a BlockingChannel."""
        self.flush()
        if not self.closed:
            frame = encode_frame([DescriptorNames(list(descriptors)), message])
            copies: list[int] = []
            try:
                copies.extend(map(os.dup, descriptors.values()))
            except OSError:
                close_all(copies)
                raise
            self._write(frame, copies)

    def flush(self) -> None:
        if batch := self._batch:
            self._batch = []
            self._batch_weight = 0
            if not self.closed:
                self._write_batch(batch)

    def _write_batch(self, batch: list[Message]) -> None:
        try:
            frame = encode_frame(batch)
        except FrameError as error:
            if len(batch) == 1:
                logger.error("Dropped a %s message that cannot be sent: %s", type(batch[0]).__name__, error)
                return
            for message in batch:
                self._write_batch([message])
        else:
            self._write(frame, [])

    def read(self) -> bool:
        """Deliver what one read brings, and say whether it brought anything."""
        if self.closed:
            return False
        try:
            size = self._reader.missing + _READ_SIZE
            data = self._socket.recv(size if size < _LARGEST_READ else _LARGEST_READ)
            messages = self._reader.feed(data)
        except BlockingIOError:
            return False
        except ConnectionResetError:
            data = b""
        except FrameError as error:
            logger.log(self._log_level, "Closing a channel between processes: %s", error)
            data = b""
        if not data:
            on_close = self._on_close
            self.close()
            on_close()
            return False
        # Replies leave right after their requests are handled, with no further turn of the loop.
        self._flush_is_due = True
        try:
            for message in messages:
                try:
                    for handler in self._handlers.get(type(message), ()):
                        handler(message)
                except Exception:
                    logger.exception("Internal error while handling a %s message", type(message).__name__)
        finally:
            self._flush_is_due = False
            if self._batch:
                self.flush()
        return True

    def pause_reading(self) -> None:
        if not self.closed:
            self._loop.remove_reader(self._socket.fileno())

    def resume_reading(self) -> None:
        if not self.closed:
            self._loop.add_reader(self._socket.fileno(), self.read)

    def close(self) -> None:
        """Close at once, without a call to `on_close`. What the socket has not taken is dropped."""
        if not self.closed:
            self.pause_reading()
            self._drop_unsent()
            self.closed = True
            self._socket.close()
            # These refer back to the owner, and a master may go days without a full collection.
            self._handlers = {}
            self._on_close = lambda: None
            self.on_drained = None

    def finish(self, timeout: float) -> None:
        """Wait, blocking, until the rest is sent, then close. For a process that is about to exit."""
        self.flush()
        if not self.closed:
            self._socket.settimeout(timeout)
            self._send_unsent()
            self.close()

    def _end_tick(self) -> None:
        self._flush_is_due = False
        self.flush()

    def _write(self, frame: bytes | bytearray, descriptors: list[int]) -> None:
        unsent = self._unsent
        if not unsent and not descriptors:
            try:
                if (sent := self._socket.send(frame)) == len(frame):
                    return
            except OSError:  # The next try, in _send_unsent, meets the same error and deals with it.
                sent = 0
            self._sent_of_first = sent
            self.backlog -= sent
        self.backlog += len(frame)
        last = unsent[-1][0] if unsent and not descriptors else None
        if type(last) is bytearray and len(last) + len(frame) < _BATCH_WEIGHT:
            # Tiny frames are joined, or they would take twenty times the memory that the backlog shows.
            last.extend(frame)
        else:
            unsent.append((frame, descriptors))
        if not self._awaits_room:
            self._send_unsent()

    def _send_unsent(self) -> None:
        unsent = self._unsent
        while unsent:
            frame, descriptors = unsent[0]
            try:
                with memoryview(frame)[self._sent_of_first :] as rest:
                    if descriptors:
                        sent = socket.send_fds(self._socket, [rest], descriptors)
                        close_all(descriptors)
                    else:
                        sent = self._socket.send(rest)
            except BlockingIOError:
                if not self._awaits_room:
                    self._awaits_room = True
                    self._loop.add_writer(self._socket.fileno(), self._send_unsent)
                return
            except OSError as error:
                if error.errno in EXHAUSTED:
                    self._retry_soon(error)
                    return
                # The peer's last messages may still be unread, so the reader is left to report the close.
                self._drop_unsent()
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_WR)
                if self.on_drained:
                    self.on_drained()
                return
            self.backlog -= sent
            self._sent_of_first += sent
            if self._sent_of_first == len(frame):
                self._sent_of_first = 0
                unsent.popleft()
        if self._stop_awaiting_room() and self.on_drained:
            self.on_drained()

    def _retry_soon(self, error: OSError) -> None:
        """The kernel is short of something that others hold, and no event tells when they let go."""
        if self._retry is None:
            logger.warning("A message between processes has to wait: %s", error.strerror)
        self._stop_awaiting_room()
        self._awaits_room = True
        self._retry = self._loop.call_later(_RETRY_DELAY, self._try_again)

    def _try_again(self) -> None:
        self._loop.add_writer(self._socket.fileno(), self._send_unsent)

    def _stop_awaiting_room(self) -> bool:
        if self._retry:
            self._retry.cancel()
        was_waiting, self._awaits_room = self._awaits_room, False
        if was_waiting:
            self._loop.remove_writer(self._socket.fileno())
        return was_waiting

    def _drop_unsent(self) -> None:
        self._stop_awaiting_room()
        self.backlog = self._sent_of_first = 0
        while self._unsent:
            close_all(self._unsent.pop()[1])


def _report_unreadable(problem: str) -> None:
    logger.error("Skipped a message from another process that cannot be read: %s", problem)
