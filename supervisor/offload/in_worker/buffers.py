"""`offload.SharedBuffer`."""

import mmap
import os
from contextvars import ContextVar
from typing import Any, Self

from supervisor.system import shared_memory

travelling: ContextVar[list[int]] = ContextVar("travelling")
"""The descriptors that go with the pickle being written or read."""


class SharedBuffer(mmap.mmap):
    """Memory that a caller and a job both see, and that is never copied on the way.

    It is an `mmap`, so it slices like a bytearray and works with `memoryview` and `numpy.frombuffer`.
    The memory is freed when the last process that holds it lets go or dies.
    """

    _descriptor = -1

    def __new__(cls, source: int | bytes | bytearray | memoryview) -> Self:
        """Give a size, for that many zero bytes, or the data to start with."""
        size = source if isinstance(source, int) else memoryview(source).nbytes
        if size <= 0:
            raise ValueError("a SharedBuffer needs at least one byte")
        descriptor = shared_memory.create("buffer", size)
        try:
            buffer = cls._map(descriptor)
        finally:
            os.close(descriptor)
        if not isinstance(source, int):
            buffer[:] = memoryview(source).cast("B")
        return buffer

    @classmethod
    def _map(cls, descriptor: int) -> Self:
        buffer = super().__new__(cls, descriptor, 0)
        buffer._descriptor = os.dup(descriptor)
        return buffer

    def __reduce__(self) -> tuple[Any, ...]:
        if (descriptors := travelling.get(None)) is None:
            raise TypeError("a SharedBuffer can be pickled only on its way to or from an offloaded job")
        if self.closed:
            raise ValueError("the SharedBuffer is closed")
        descriptors.append(os.dup(self._descriptor))
        return _arrive, (len(descriptors) - 1,)

    def close(self) -> None:
        super().close()
        self.__del__()

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)


def _arrive(position: int) -> SharedBuffer:
    return SharedBuffer._map(travelling.get()[position])
