"""Holds lifecycle events until a thread or a task of the host asks for them."""

import threading
from collections import deque
from concurrent.futures import Future

from supervisor.server.client import ControlError
from supervisor.server.events import Event, EventsDropped

_CAPACITY = 4096


class Inbox:
    def __init__(self) -> None:
        self._events: deque[Event] = deque()
        self._dropped = 0
        self._closed = False
        self._lock = threading.Lock()
        self._watchers: set[Future[None]] = set()

    def put(self, event: Event) -> None:
        with self._lock:
            if len(self._events) == _CAPACITY:
                self._events.popleft()
                self._dropped += 1
            self._events.append(event)
            self._wake()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._wake()

    def take[E: Event](self, kind: type[E]) -> E | Future[None]:
        """The oldest event of that kind, or else a future that ends when there may be one."""
        with self._lock:
            if self._dropped and isinstance(apology := EventsDropped(self._dropped), kind):
                self._dropped = 0
                return apology
            for event in self._events:
                if isinstance(event, kind):
                    self._events.remove(event)
                    return event
            if self._closed:
                raise ControlError("the server has stopped")
            self._watchers = {each for each in self._watchers if not each.cancelled()}
            self._watchers.add(news := Future[None]())
            return news

    def _wake(self) -> None:
        while self._watchers:
            if (news := self._watchers.pop()).set_running_or_notify_cancel():
                news.set_result(None)
