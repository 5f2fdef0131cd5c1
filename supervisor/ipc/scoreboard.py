"""Shared memory in which each worker publishes its heartbeat, load and counters.

A row has one writer: its worker while that lives, then the master, which clears it. A row is not a slot:
during a reload an old and a new worker share a slot, and each has its own row.
"""

import mmap
import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from supervisor.system import shared_memory

ROWS = 4096
ABSENT = 2**30 - 1
"""The load of a row whose worker takes no connections."""

# What workers compare at each accept lies in dense arrays; the rest has a record per row.
_LOADS = 64
_WATCHING = _LOADS + 4 * ROWS
_RECORDS = _WATCHING + ROWS
_RECORD_SIZE = 1024
_SIZE = _RECORDS + _RECORD_SIZE * ROWS
_HEARTBEAT, _CONNECTIONS, _STARTED, _FINISHED = range(4)
_COUNTERS_SIZE = 32
_LAST_REQUEST = struct.Struct("16s208s")
_OLDEST_REQUEST = struct.Struct("d248s")
_BLOCKER = struct.Struct("512s")
_OLDEST_AT = _LAST_REQUEST.size
_BLOCKER_AT = _OLDEST_AT + _OLDEST_REQUEST.size


class Counters(NamedTuple):
    heartbeat: int
    connections: int
    started: int
    finished: int


class Scoreboard:
    def __init__(self, descriptor: int) -> None:
        self.memory = mmap.mmap(descriptor, _SIZE)
        view = memoryview(self.memory)
        self._extent = view[:4].cast("i")
        self.last_join = view[8:16].cast("q")
        """Changes when a worker begins to take connections. Any worker writes it."""
        self.entry_rules = view[16:24].cast("q")
        """Those of the serving workers, or zero while they differ. The master writes it."""
        self.loads = view[_LOADS:_WATCHING].cast("i")
        self.watching = view[_WATCHING:_RECORDS]
        self._cells = view[_RECORDS:].cast("q")

    @staticmethod
    def create_file() -> int:
        return shared_memory.create("scoreboard", _SIZE)

    @property
    def extent(self) -> int:
        """All rows in use are below this."""
        return self._extent[0]

    @extent.setter
    def extent(self, value: int) -> None:
        self._extent[0] = value

    def counters(self, row: int) -> memoryview:
        first = row * _RECORD_SIZE // 8
        return self._cells[first : first + _COUNTERS_SIZE // 8]

    def read(self, row: int) -> Counters:
        return Counters(*self.counters(row))

    def heartbeat(self, row: int) -> int:
        return self._cells[row * _RECORD_SIZE // 8 + _HEARTBEAT]

    def is_free(self, row: int) -> bool:
        """Whether the worker has no request in flight, and so cannot be blocked by one."""
        first = row * _RECORD_SIZE // 8
        return self._cells[first + _STARTED] == self._cells[first + _FINISHED]

    def watchers(self) -> Iterator[int]:
        """The rows whose workers are waiting on the listeners."""
        position, end = _WATCHING - 1, _WATCHING + self.extent
        while (position := self.memory.find(b"\x01", position + 1, end)) >= 0:
            yield position - _WATCHING

    def last_request(self, row: int) -> str:
        """The method and path of the request that began last. The query, which may hold secrets, is cut."""
        method, target = _LAST_REQUEST.unpack_from(self.memory, _request_offset(row))
        return _text(b"%b %b" % (method, target.partition(b"?")[0]))

    def oldest_request(self, row: int) -> tuple[str, float]:
        """The request that has been in flight longest, if any, and when it began."""
        began, request = _OLDEST_REQUEST.unpack_from(self.memory, _request_offset(row) + _OLDEST_AT)
        return _text(request), began

    def blocker(self, row: int) -> str:
        """What blocks the loop at this moment, if the worker knows."""
        return _text(*_BLOCKER.unpack_from(self.memory, _request_offset(row) + _BLOCKER_AT))

    def clear(self, row: int) -> None:
        self.loads[row] = ABSENT
        self.watching[row] = False
        start = _RECORDS + row * _RECORD_SIZE
        self.memory[start : start + _RECORD_SIZE] = bytes(_RECORD_SIZE)


def _text(field: bytes) -> str:
    return field.replace(b"\0", b"").decode(errors="replace").strip()


def _request_offset(row: int) -> int:
    return _RECORDS + row * _RECORD_SIZE + _COUNTERS_SIZE


class Row:
    """A worker's own place on the scoreboard."""

    def __init__(self, board: Scoreboard, index: int) -> None:
        self.board = board
        self.index = index
        self.connections = 0
        self.closed = 0
        self.on_next_request: Callable[[], None] | None = None
        self._accepting = False
        self._counters = board.counters(index)
        self._memory = board.memory
        self._offset = _request_offset(index)
        self.note_request = partial(_LAST_REQUEST.pack_into, self._memory, self._offset)

    @property
    def is_free(self) -> bool:
        return self.board.is_free(self.index)

    def show_oldest(self, request: str, began: float) -> None:
        _OLDEST_REQUEST.pack_into(self._memory, self._offset + _OLDEST_AT, began, request.encode())

    def show_blocker(self, text: str) -> None:
        _BLOCKER.pack_into(self._memory, self._offset + _BLOCKER_AT, text.encode(errors="replace"))

    def beat(self) -> None:
        self._counters[_HEARTBEAT] += 1

    def set_accepting(self, accepting: bool) -> None:
        self._accepting = accepting
        self.board.loads[self.index] = self.connections if accepting else ABSENT

    def connection_opened(self) -> None:
        self._publish(self.connections + 1)

    def connection_closed(self) -> None:
        self.closed += 1
        self._publish(self.connections - 1)

    def _publish(self, connections: int) -> None:
        self._counters[_CONNECTIONS] = self.connections = connections
        if self._accepting:
            self.board.loads[self.index] = connections

    def requests_started(self, count: int) -> None:
        self._counters[_STARTED] += count
        if rouse := self.on_next_request:
            self.on_next_request = None
            rouse()

    def requests_finished(self, count: int) -> None:
        self._counters[_FINISHED] += count
