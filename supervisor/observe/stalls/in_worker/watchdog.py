"""Finds out what blocks the event loop, by looking at its stack from a thread.

While C code holds the GIL this thread cannot run either. It wakes the moment that the call returns, when
the loop still stands at the guilty line, and its own lateness tells how long the call took.
"""

import asyncio
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from types import FrameType

from supervisor.observe.stalls.in_worker.clocks import Clocks, Spent
from supervisor.observe.stalls.in_worker.places import place_in_app, route_in
from supervisor.observe.stalls.messages import Stall
from supervisor.protocols.site import Site
from supervisor.worker import OWN_CODE
from supervisor.worker.frames import RunningRequest, outward, request_of
from supervisor.worker.half import WorkerHalf
from supervisor.worker.process import AppProcess

_LOOKS_PER_THRESHOLD = 4
_SHORTEST_PERIOD = 0.005
_LONGEST_PERIOD = 0.1
_DOZE_AFTER = 0.1
_DOZE_PERIOD = 0.25
_WAITING = AppProcess.run_loop.__code__
"""The code of the innermost Python frame while the loop has nothing to do."""


@dataclass
class _Episode:
    """One stretch in which the same task or callback kept the loop."""

    culprit: object
    request: RunningRequest | None
    began: float
    spent_before: Spent
    last_seen: float = 0.0
    route: str | None = None
    is_import: bool = False
    places: Counter[str] = field(default_factory=Counter)


class Watchdog(WorkerHalf):
    def __init__(self, process: AppProcess, thresholds: list[float]) -> None:
        """It reports each stall that passes the lowest of the thresholds. Zero asks for none."""
        self._loop, self._load, self._row = process.loop, process.load, process.row
        self._channel = process.channel
        self._threshold = min(filter(None, thresholds), default=0)
        self._period = min(max(self._threshold / _LOOKS_PER_THRESHOLD, _SHORTEST_PERIOD), _LONGEST_PERIOD)
        self._loop_thread = threading.get_ident()
        self._episode: _Episode | None = None
        self._answered_at: float | None = 0.0
        """When the loop ran the last probe. None while that one is pending."""
        self._roused = threading.Event()
        self._stopped = False

    def on_serve(self, site: Site | None) -> None:
        if self._threshold:
            self._clocks = Clocks()
            self._spent = self._clocks.read()
            self._looked_at = self._woken_at = time.monotonic()
            threading.Thread(target=self._run, name="supervisor watchdog", daemon=True).start()

    def on_drained(self) -> None:
        self._stopped = True

    def _report(self, stall: Stall) -> None:
        if not self._channel.backlog:
            self._channel.send(stall)

    def _run(self) -> None:
        active_at = self._looked_at
        while not self._stopped:
            if self._looked_at - active_at > _DOZE_AFTER:
                self._doze()
            else:
                time.sleep(self._period)
            self._look()
            if self._episode or self._roused.is_set() or not self._row.is_free:
                active_at = self._looked_at
                self._roused.clear()

    def _doze(self) -> None:
        """Look rarely while there are no requests, so that an idle server stays idle."""
        self._woken_at = time.monotonic() + _DOZE_PERIOD
        self._row.on_next_request = self._rouse
        if self._row.is_free:
            self._roused.wait(_DOZE_PERIOD)
        self._row.on_next_request = None
        # Lateness counts from when this thread was due, since it may get the GIL only after a stall.
        self._looked_at = min(self._woken_at, time.monotonic()) - self._period / 2

    def _rouse(self) -> None:
        self._woken_at = time.monotonic()
        self._roused.set()

    def _look(self) -> None:
        frames, task = sys._current_frames(), asyncio.current_task(self._loop)
        frame = frames.get(self._loop_thread)
        if frame and frame.f_code is _WAITING:
            frame = None
        answered_at, now = self._answered_at, time.monotonic()
        previous, self._looked_at = self._looked_at, now
        # Read first, since the clocks' system calls let the loop move on.
        may_be_stalled = answered_at is None or now - previous + self._period >= self._threshold
        place = self._place(frame) if frame and may_be_stalled else None
        before, self._spent = self._spent, self._clocks.read()
        gap = now - previous
        others = self._spent.by_other_threads - before.by_other_threads
        # On a busy machine a thread may hold the GIL throughout, and yet have a core for little of the time.
        enough = min(gap / 2, max(gap / 10, 2 * (self._spent.by_the_loop - before.by_the_loop)))
        if gap - self._period >= self._threshold and others > enough:
            if busy := frames.get(self._clocks.busiest_thread() or 0):
                self._call_in_loop(
                    self._report, Stall(gap - self._period / 2, self._place(busy), cause="thread")
                )
            frame = None

        # Outside a task, the blame goes to the callback whose frame the loop has called.
        called = (each for each in outward(frame) if each.f_back and each.f_back.f_code is _WAITING)
        culprit = frame and (task or next(called, None))
        if (episode := self._episode) and (answered_at is not None or culprit is not episode.culprit):
            self._episode = None
            self._conclude(episode, min(answered_at or now, episode.last_seen + self._period / 2))
        if frame:
            if self._episode is None:
                request = request_of(task)
                began = max(previous + self._period / 2, request.started_at if request else 0.0)
                self._episode = _Episode(culprit, request, began, before)
            self._extend(self._episode, frame, place, now)
            if answered_at is not None:
                self._answered_at = None
                self._call_in_loop(self._answer)

    def _extend(self, episode: _Episode, frame: FrameType, place: str | None, now: float) -> None:
        episode.last_seen = now
        if place and now - episode.began + self._period >= self._threshold:
            episode.places[place] += 1
            episode.route = episode.route or (route_in(episode.request, frame) if episode.request else None)
            episode.is_import |= any(each.f_code.co_name == "_find_and_load" for each in outward(frame))
            self._row.show_blocker(f"{episode.request} at {place}" if episode.request else place)

    def _answer(self) -> None:
        self._answered_at = time.monotonic()

    def _place(self, frame: FrameType) -> str:
        package = self._load.settings.app.partition(":")[0].partition(".")[0]
        return place_in_app(frame, self._load.app_directory, package)

    def _conclude(self, episode: _Episode, ended: float) -> None:
        if not episode.places:
            return
        self._row.show_blocker("")
        seconds = ended - episode.began
        own = seconds - (self._spent.waiting_for_a_core - episode.spent_before.waiting_for_a_core)
        if own < self._threshold:  # A busy machine is not the code's fault.
            return
        [(place, _)] = episode.places.most_common(1)
        if place.startswith(OWN_CODE):  # The whole process was paused.
            return
        stall = Stall(seconds, place, str(episode.request) if episode.request else None, episode.route)
        # Moving the route would cure neither garbage collection nor an import, so none is named.
        if self._spent.collecting_garbage - episode.spent_before.collecting_garbage > 0.8 * own:
            stall.route, stall.cause = None, "garbage"
        elif episode.is_import:
            stall.route, stall.cause = None, "import"
        self._call_in_loop(self._report, stall)

    def _call_in_loop(self, callback: Callable[..., None], *arguments: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(callback, *arguments)
