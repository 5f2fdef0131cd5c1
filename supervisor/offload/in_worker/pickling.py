"""Packs a value for another process: a small one as bytes, a large one in shared memory."""

import io
import mmap
import pickle
import traceback
from typing import Any, NamedTuple

from supervisor.offload.errors import OffloadError, RemoteTraceback
from supervisor.offload.in_worker.buffers import travelling
from supervisor.system.descriptors import close_all

MAX_DESCRIPTORS = 250  # They travel in one message.

_LARGEST_INLINE = 320 * 1024  # No piece of a request body is larger.
_ALIGNMENT = 64


class Packing:
    """A pickled value. A large `bytes` or array in it has not been copied."""

    __slots__ = ("arrays", "descriptors", "pieces", "sections", "write")

    def __init__(self, value: object) -> None:
        self.pieces: list[Any] = []
        self.arrays: list[memoryview] = []
        self.descriptors: list[int] = []
        self.write = self.pieces.append
        token = travelling.set(self.descriptors)
        try:
            pickle.Pickler(self, 5, buffer_callback=self._keep_inline).dump(value)
            if len(self.descriptors) > MAX_DESCRIPTORS:
                raise OffloadError(f"a job can carry at most {MAX_DESCRIPTORS} shared buffers each way")
        except BaseException as error:
            close_all(self.descriptors)
            if isinstance(error, pickle.PicklingError | AttributeError):
                error.add_note("An offloaded function must be importable by name, and its values picklable.")
            raise
        finally:
            travelling.reset(token)
        size = 0
        for piece in self.pieces:
            size += len(piece) if type(piece) is bytes else memoryview(piece).nbytes
        is_large = size > _LARGEST_INLINE or self.arrays
        self.sections = [size, *map(len, self.arrays)] if is_large else []
        """If it needs shared memory: the sizes of the pickle and of the arrays that follow it there."""

    def _keep_inline(self, buffer: pickle.PickleBuffer) -> bool:
        if (view := buffer.raw()).nbytes <= _LARGEST_INLINE:
            return True
        self.arrays.append(view)
        return False

    def fill(self, memory: io.FileIO) -> None:
        with io.BufferedWriter(memory) as writer:
            writer.seek(0)
            writer.writelines(self.pieces)
            for array in self.arrays:
                writer.write(bytes(-writer.tell() % _ALIGNMENT))
                writer.write(array)


def unpack(inline: bytes | bytearray, sections: tuple[int, ...], descriptors: list[int]) -> Any:
    """With `sections`, the last descriptor is the shared memory. Closes the descriptors."""
    token = travelling.set(descriptors)
    try:
        if not sections:
            return pickle.loads(inline)
        end, *sizes = sections
        arrays = []
        if sizes:  # Arrays stay where they are, and keep the mapping alive.
            memory = memoryview(mmap.mmap(descriptors[-1], 0))
            for size in sizes:
                start = end + -end % _ALIGNMENT
                arrays.append(memory[start : (end := start + size)])
        with open(descriptors[-1], "rb", closefd=False) as file:
            file.seek(0)
            return pickle.load(file, buffers=arrays)
    finally:
        travelling.reset(token)
        close_all(descriptors)


class Raised(NamedTuple):
    pickled: bytes
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> Raised:
        text = "".join(traceback.format_exception(error))
        try:
            # SystemExit and its kind are not for the caller's process.
            return cls(pickle.dumps(error) if isinstance(error, Exception) else b"", text)
        except Exception:
            return cls(b"", text)

    def rebuild(self) -> Exception:
        error: Exception
        try:
            error = pickle.loads(self.pickled)
        except Exception:
            last_line = self.traceback.rstrip().rpartition("\n")[2]
            error = OffloadError(f"the job raised an exception that cannot be passed back: {last_line}")
        error.__cause__ = RemoteTraceback(f"in the offload pool:\n{self.traceback.rstrip()}")
        return error
