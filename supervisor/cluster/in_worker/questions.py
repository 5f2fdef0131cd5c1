"""`cluster.ask` and `cluster.answer`: a message to one worker and its reply, carried by private topics."""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec

from supervisor.cluster.errors import AskFailed, ClusterError, WaitTimeout, describe
from supervisor.cluster.in_worker.arguments import checked_integer, checked_name, checked_seconds
from supervisor.cluster.in_worker.codec import decode, encode
from supervisor.cluster.in_worker.current import current_link
from supervisor.cluster.in_worker.link import Link
from supervisor.cluster.in_worker.topics import DEFAULT_BUFFER, Subscription, send
from supervisor.cluster.messages import Introduce, Locate, next_id

_PROBE_INTERVAL = 0.25
_RESUBSCRIBE_DELAY = 0.25
_MAX_HANDLERS = 1000

_log = logging.getLogger("supervisor.cluster")
_answered: set[str] = set()


class _Question(msgspec.Struct, array_like=True):
    reply_topic: str
    payload: bytes


async def ask(
    worker: int | str,
    name: str,
    message: object = None,
    *,
    timeout: float | None = 10.0,
    type: Any = None,
) -> Any:
    """Return what the worker's handler for `name` returns, decoded as `type`.

    `worker` is a slot of this supervisor, or a `cluster.worker.id` from any machine.
    """
    link, name, payload = current_link(), checked_name(name, "name"), encode(message)
    label = f"worker {worker!r}"
    if isinstance(worker, str):
        worker_id = checked_name(worker, "worker id")
    else:
        worker_id = await link.call_master(Locate(next_id(), checked_integer(worker, "a slot", 0)))
    topic, reply_topic = f"ask:{worker_id}:{name}", f"reply:{link.worker_id}:{next_id()}"
    try:
        async with (
            asyncio.timeout(checked_seconds(timeout, "timeout")),
            Subscription(reply_topic, 1, msgspec.msgpack.decode) as replies,
        ):
            if not await send(link, topic, msgspec.msgpack.encode(_Question(reply_topic, payload))):
                raise AskFailed(f"{label} does not exist, or is not inside cluster.answer({name!r}, ...)")
            reply = await _await_reply(link, topic, replies)
    except TimeoutError:
        raise WaitTimeout(f"{label} did not answer {name!r} within {timeout:g} s") from None
    if not isinstance(reply, bytes):
        raise AskFailed(f"{label} did not answer {name!r}: {reply}")
    return decode(reply, type)


async def _await_reply(link: Link, topic: str, replies: Subscription) -> object:
    """The encoded reply, or text that says why there is none."""
    is_there = True
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(_PROBE_INTERVAL):
                return await anext(replies)
        # Giving up a round late lets in a reply that was on its way when the worker left.
        if not is_there:
            return "it went away first"
        is_there = bool(await send(link, topic, msgspec.msgpack.encode(None)))


@asynccontextmanager
async def answer(name: str, handler: Callable[[Any], object], *, type: Any = None) -> AsyncIterator[None]:
    """While the block is open, answer `ask` with `handler(message)`, whose result is encoded as `type`."""
    link = current_link()
    answerer = _Answerer(link, checked_name(name, "name"), handler, type)
    if answerer.topic in _answered:
        raise RuntimeError(f"this worker already answers {name!r}")
    _answered.add(answerer.topic)
    try:
        await link.call_master(Introduce(next_id(), link.worker_id))
        async with answerer.subscribe() as questions:
            listening = asyncio.create_task(answerer.listen(questions))
            try:
                yield
            finally:
                tasks = [listening, *answerer.handlers]
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)
    finally:
        _answered.remove(answerer.topic)


class _Answerer:
    def __init__(self, link: Link, name: str, handler: Callable[[Any], object], reply_type: Any) -> None:
        self.topic = f"ask:{link.worker_id}:{name}"
        self.handlers: set[asyncio.Task[None]] = set()
        self._link = link
        self._name = name
        self._handler = handler
        self._reply_type = reply_type

    def subscribe(self) -> Subscription:
        return Subscription(self.topic, DEFAULT_BUFFER, msgspec.msgpack.Decoder(_Question | None).decode)

    async def listen(self, questions: Subscription) -> None:
        with suppress(ClusterError):
            await self._dispatch(questions)
        # The subscription has ended in an outage or an overflow. Until it is back, `ask` fails.
        while True:
            with suppress(ClusterError):
                async with self.subscribe() as questions:
                    await self._dispatch(questions)
            await asyncio.sleep(_RESUBSCRIBE_DELAY)

    async def _dispatch(self, questions: Subscription) -> None:
        async for question in questions:
            if question is None:  # A caller is checking that this worker is still there.
                continue
            if len(self.handlers) >= _MAX_HANDLERS:
                await self._reply(question, f"it is already answering {_MAX_HANDLERS} others")
            else:
                self.handlers.add(task := asyncio.create_task(self._handle(question)))
                task.add_done_callback(self.handlers.discard)

    async def _handle(self, question: _Question) -> None:
        reply: bytes | str
        try:
            result = self._handler(decode(question.payload))
            reply = encode(await result if inspect.isawaitable(result) else result, self._reply_type)
        except Exception as error:
            _log.exception("The handler for %r failed", self._name)
            reply = f"its handler raised {describe(error)}"
        await self._reply(question, reply)

    async def _reply(self, question: _Question, reply: bytes | str) -> None:
        try:
            await send(self._link, question.reply_topic, msgspec.msgpack.encode(reply))
        except ClusterError as error:
            _log.warning("The reply to %r was not sent: %s", self._name, error)
