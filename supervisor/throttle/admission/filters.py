"""The shared memory behind `throttle.Admission`: the operator's switch, and a Bloom filter for each minute.

Only the master writes. While a filter is in the window its bits are only ever set, so readers need no lock.
Time alone decides which filters count, so there is no rotation for a reader to race with.
"""

import mmap
import os
import struct
from time import monotonic_ns

from supervisor.system import shared_memory
from supervisor.throttle.admission.messages import (
    DIGEST_SIZE,
    FILTER_SIZE,
    HASH_KEY_SIZE,
    SWITCH_POSITIONS,
    Switch,
)

MINUTE_NS = 60 * 10**9
WINDOW = 16
"""The minute in progress and 15 whole ones."""

_PAGE = 4096
_GENERATIONS = 2
_HEADER_SIZE = (1 + _GENERATIONS) * _PAGE
_SWITCH, _ACTIVE_GENERATION = range(2)
_BIT_MASK = FILTER_SIZE * 8 - 1
_split = struct.Struct(f"<{DIGEST_SIZE // 4}I").unpack


def create() -> int:
    """Only the page with the first hash key takes memory until a filter is written."""
    descriptor = shared_memory.create("admission", _HEADER_SIZE + _GENERATIONS * WINDOW * FILTER_SIZE)
    os.pwrite(descriptor, os.urandom(HASH_KEY_SIZE), _PAGE)
    return descriptor


class Generation:
    """A ring of filters with one hash key and one clock."""

    def __init__(self, memory: memoryview, index: int) -> None:
        self.index = index
        header = memory[(1 + index) * _PAGE :][:_PAGE]
        self.key = header[:HASH_KEY_SIZE]
        words = header[HASH_KEY_SIZE:].cast("q")
        self._clock = words[:1]
        self._minutes = words[1:][:WINDOW]
        self._counts = words[1 + WINDOW :][:WINDOW]
        ring = memory[_HEADER_SIZE + index * WINDOW * FILTER_SIZE :]
        self._filters = [ring[place * FILTER_SIZE :][:FILTER_SIZE] for place in range(WINDOW)]

    @property
    def clock_offset(self) -> int:
        return self._clock[0]

    def minute(self) -> int:
        # The count starts at WINDOW, so that the zero of an unused filter is never in the window.
        return (monotonic_ns() + self._clock[0]) // MINUTE_NS + WINDOW

    def window(self) -> range:
        """The minutes that count, newest first."""
        minute = self.minute()
        return range(minute, minute - WINDOW, -1)

    def is_empty(self) -> bool:
        return max(self._minutes) <= self.minute() - WINDOW

    def filter(self, minute: int) -> memoryview | None:
        return self._filters[minute % WINDOW] if self._minutes[minute % WINDOW] == minute else None

    def count(self, minute: int) -> int:
        """How many users this instance has added in that minute."""
        return self._counts[minute % WINDOW] if self._minutes[minute % WINDOW] == minute else 0

    def age(self, digest: bytes) -> int:
        """How many minutes back the newest filter with this user is, or WINDOW if there is none."""
        hashes, minutes, now = _split(digest), self._minutes, self.minute()
        for minute in range(now, now - WINDOW, -1):
            if minutes[minute % WINDOW] == minute:
                bits = self._filters[minute % WINDOW]
                for each in hashes:
                    if not bits[(each & _BIT_MASK) >> 3] >> (each & 7) & 1:
                        break
                else:
                    return now - minute
        return WINDOW

    # For the master

    def add(self, digest: bytes) -> int:
        """Returns the count of the current minute."""
        minute = self.minute()
        bits = self._open(minute)
        for each in _split(digest):
            bits[(each & _BIT_MASK) >> 3] |= 1 << (each & 7)
        self._counts[minute % WINDOW] += 1
        return self._counts[minute % WINDOW]

    def merge(self, minute: int, start: int, piece: bytes) -> None:
        if minute in self.window():
            part = self._open(minute)[start : start + len(piece)]
            part[:] = (int.from_bytes(part) | int.from_bytes(piece)).to_bytes(len(piece))

    def reset(self, key: bytes, clock_offset: int) -> None:
        for place in range(WINDOW):
            self._minutes[place] = 0
        self.key[:] = key
        self._clock[0] = clock_offset

    def _open(self, minute: int) -> memoryview:
        place = minute % WINDOW
        if self._minutes[place] != minute:
            self._filters[place][:] = bytes(FILTER_SIZE)
            self._counts[place] = 0
            self._minutes[place] = minute
        return self._filters[place]


class Filters:
    """Has two generations, so that taking on the hash key of other machines forgets nobody."""

    def __init__(self, descriptor: int, *, writable: bool = False) -> None:
        memory = memoryview(
            mmap.mmap(descriptor, 0, access=mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ)
        )
        self._words = memory[:_PAGE].cast("q")
        self.generations = [Generation(memory, index) for index in range(_GENERATIONS)]

    @property
    def switch(self) -> Switch:
        return SWITCH_POSITIONS[self._words[_SWITCH]]

    @switch.setter
    def switch(self, position: Switch) -> None:
        self._words[_SWITCH] = SWITCH_POSITIONS.index(position)

    @property
    def active(self) -> Generation:
        return self.generations[self._words[_ACTIVE_GENERATION]]

    def other(self, generation: Generation) -> Generation:
        return self.generations[1 - generation.index]

    def activate(self, generation: Generation) -> None:
        self._words[_ACTIVE_GENERATION] = generation.index
