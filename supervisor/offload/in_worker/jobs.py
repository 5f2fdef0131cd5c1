"""What a job asks for, and how a worker gets one to the pool."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any, NamedTuple

from supervisor.offload.errors import Crashed, OffloadError, PoolFull
from supervisor.offload.in_worker.job_link import JobLink, LinkClosed, Payload, open_payload
from supervisor.offload.in_worker.pickling import Packing, Raised
from supervisor.offload.job_queue import JobQueue
from supervisor.system import descriptors, shared_memory
from supervisor.system.descriptors import close_all

# These are plain tuples, since pickle takes longer over a class than over all the rest of a small job.
Call = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]
Ending = tuple[Any] | Raised

_SPARE_LINES = 64
_SPARE_SECONDS = 1.0


class RequestJob(NamedTuple):
    """ASGI messages follow both ways, as dicts, until the pool sends an Ending."""

    scope: dict[str, Any]
    first_message: dict[str, Any]
    rule: str
    queued_at: float


class _Line:
    """A link for calls. The pool sends the far end back with each result, so that the next call finds a
    socket pair that is already on the loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        ours, theirs = socket.socketpair()
        self.link = JobLink(loop, ours)
        self.far_end = [theirs.detach()]
        self.answer: asyncio.Future[Payload] = loop.create_future()
        self._loop = loop
        self._anchor = descriptors.Anchor(ours)  # The far end comes back through it.
        loop.add_reader(self.link.descriptor, self._read)

    def _read(self) -> None:
        try:
            payload = self.link.poll()
        except (LinkClosed, OffloadError) as error:
            self._loop.remove_reader(self.link.descriptor)
            if not self.answer.done():
                self.answer.set_exception(error)
            return
        if payload:
            self.far_end.append(payload[2].pop())
            if self.answer.done():
                close_all(payload[2])
            else:
                self.answer.set_result(payload)

    def close(self) -> None:
        self._loop.remove_reader(self.link.descriptor)
        self._anchor.close()
        self.link.close()
        close_all(self.far_end)
        if not self.answer.cancel() and not self.answer.cancelled() and not self.answer.exception():
            close_all(self.answer.result()[2])


class PoolClient:
    """The pool, as a worker sees it."""

    def __init__(self, loop: asyncio.AbstractEventLoop, queue: JobQueue, limit: int) -> None:
        self._loop = loop
        self._queue = queue
        self._limit = limit
        # Waiting jobs hold descriptors in flight, and the master needs some for each process that it starts.
        self._kept_in_flight = descriptors.limit() // 4
        self._harmless_jobs = descriptors.limit() // 8 // descriptors.MOST_IN_A_MESSAGE
        self._spare_lines: list[_Line] = []
        self._spare_memory: list[int] = []
        """Filling pages that exist is several times faster than getting new ones."""
        self._expiry: asyncio.TimerHandle | None = None

    async def submit(self, request: RequestJob) -> JobLink:
        """Raises PoolFull. The caller flushes the link, and closes it."""
        try:
            ours, theirs = socket.socketpair()
        except OSError as error:
            raise _for_caller(error) from None
        link = JobLink(self._loop, ours)
        try:
            await link.load(Packing(request))
            self._enqueue(theirs.fileno())
        except BaseException as error:
            link.close()
            raise _for_caller(error) from error.__cause__
        finally:
            theirs.close()
        return link

    def _enqueue(self, far_end: int) -> None:
        """After the job is in its link, so that whoever takes it can start before taking another."""
        if self._harmless_jobs <= (waiting := self._queue.waiting) < self._limit:
            descriptors.check_spare_in_flight(self._kept_in_flight)
        if waiting >= self._limit or not self._queue.put(far_end):
            raise PoolFull(f"the offload queue is full, with {waiting} jobs (--offload-queue)")

    async def call(self, call: Call) -> Any:
        if asyncio.get_running_loop() is not self._loop:  # async_to_sync calls from a loop in another thread.
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.call(call), self._loop))
        try:
            line = self._spare_lines.pop() if self._spare_lines else _Line(self._loop)
        except OSError as error:
            raise _for_caller(error) from None
        memory: list[int] = []
        try:
            packing = Packing(call)
            if len(packing.sections) == 1:  # An array would be used in place, for who knows how long.
                memory = [self._spare_memory.pop() if self._spare_memory else shared_memory.create("job")]
            await line.link.load(packing, *memory)
            self._enqueue(line.far_end[0])
            close_all(line.far_end)
            if line.link.unsent:
                await line.link.flush()
            payload = await line.answer
        except BaseException as error:
            line.close()
            close_all(memory)
            if isinstance(error, LinkClosed):
                raise crashed() from None
            raise _for_caller(error) from error.__cause__
        line.answer = self._loop.create_future()
        self._keep(line, memory)
        return outcome_of(await open_payload(payload))

    def _keep(self, line: _Line, memory: list[int]) -> None:
        if len(self._spare_lines) < _SPARE_LINES:
            self._spare_lines.append(line)
        else:
            line.close()
        if memory:
            close_all(self._spare_memory)
            self._spare_memory = memory
        if self._expiry is None:
            self._expiry = self._loop.call_later(_SPARE_SECONDS, self._drop_spares)

    def _drop_spares(self) -> None:
        self._expiry = None
        close_all(self._spare_memory)
        while self._spare_lines:
            self._spare_lines.pop().close()


def _for_caller(error: BaseException) -> BaseException:
    """To be short of anything before a job is queued is one more way for the queue to be full."""
    if isinstance(error, OSError) and error.errno in descriptors.EXHAUSTED:
        return PoolFull(
            f"there is no room for another offloaded job: {error.strerror}; "
            f"the limit on open files is {descriptors.limit()} (ulimit -Hn, LimitNOFILE)"
        )
    return error


def outcome_of(ending: Ending) -> Any:
    if isinstance(ending, Raised):
        raise ending.rebuild()
    return ending[0]


def crashed() -> Crashed:
    return Crashed("the offload process ended before the job did, or could not start: see the server's log")
