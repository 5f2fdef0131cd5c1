"""Answers one peer's requests in order, without holding the loop or piling up replies."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from operator import or_
from time import monotonic_ns
from typing import Any

from supervisor.cluster.in_master.table import SLICE_NS, Postponed
from supervisor.cluster.messages import MAX_BATCH_SIZE, ClusterMessage, Done, Refused, StoreError
from supervisor.ipc.channel import Channel
from supervisor.system.log import logger

REPLY_BACKLOG = 1024**2


Handlers = Mapping[type, Callable[[Any, int], object]]


class Pacer:
    def __init__(self, loop: asyncio.AbstractEventLoop, channel: Channel, handlers: Handlers) -> None:
        self._loop = loop
        self._channel = channel
        self._handlers = handlers
        self._inbox: deque[ClusterMessage] = deque()
        self._slice_end = 0
        self._turn_is_due = False
        self._paused = self._is_finishing = False
        self.most_backlog = REPLY_BACKLOG
        """Above this, requests wait until the owner calls `take_turn`."""
        channel.listen(reduce(or_, handlers), self._handle)

    def _handle(self, request: ClusterMessage) -> None:
        if self._inbox or not self._try_to_answer(request):
            self._inbox.append(request)
            self._schedule_turn()

    def finish_with(self, requests: Iterable[ClusterMessage]) -> None:
        """The peer is gone: run these in place of its waiting requests, none of which was acknowledged."""
        self._channel.close()
        self._inbox = deque(requests)
        self._is_finishing = True
        self.take_turn()

    def _try_to_answer(self, request: ClusterMessage) -> bool:
        now = monotonic_ns()
        channel = self._channel
        if now > self._slice_end or channel.backlog > self.most_backlog:
            return False
        try:
            result = self._handlers[type(request)](request, now)
        except Postponed:
            return False
        except StoreError as rejection:
            channel.send(Refused(request.id, rejection.reason, str(rejection)))
            return True
        except Exception as error:  # A request that stayed in the inbox would hold up all that follow it.
            logger.exception("Internal error while handling a %s request", type(request).__name__)
            channel.send(Refused(request.id, "unknown", f"the master failed at this request: {error!r}"))
            return True
        size = len(result) if type(result) is bytes else MAX_BATCH_SIZE if type(result) is list else 0
        channel.send(Done(request.id, result), size)
        return True

    def _schedule_turn(self) -> None:
        if not self._turn_is_due:
            self._turn_is_due = True
            self._loop.call_soon(self.take_turn)

    def take_turn(self) -> None:
        self._turn_is_due = False
        self._slice_end = monotonic_ns() + SLICE_NS
        inbox, channel = self._inbox, self._channel
        while inbox and channel.backlog <= self.most_backlog and monotonic_ns() <= self._slice_end:
            if self._try_to_answer(inbox[0]):
                inbox.popleft()
        channel.flush()
        # While requests wait here, further ones wait in the peer, which has its own bound.
        if self._paused != bool(inbox):
            self._paused = not self._paused
            (channel.pause_reading if self._paused else channel.resume_reading)()
        if inbox and channel.backlog <= self.most_backlog:
            self._schedule_turn()
        elif self._is_finishing and not inbox:
            self._handlers = {}  # They refer back to this object's owner.
