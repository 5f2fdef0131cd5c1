"""Decides whether an event loop has room for a newcomer.

While the loop runs late, newcomers stand in a line that moves only while its turns are short. Known users are
thus ahead from the first millisecond of a surge, and a lone stall or a short burst refuses nobody.
Overload is a line that does not move.
"""

import asyncio
import contextvars
import logging
from collections import deque
from time import monotonic

_TICK = 0.005
_SLACK = 0.003
"""A loop that is no later than this has time to spare."""
_LONGEST_USUAL_TURN = 0.1  # This is a share of max_lag.
_LONGEST_LINE = 4096
_CALM_LATE_SHARE = 0.5
_CALM_IN_FLIGHT_SHARE = 0.75

_log = logging.getLogger("supervisor.throttle")


class Gate:
    def __init__(self, max_lag: float | None, max_in_flight: int | None, cooldown: float) -> None:
        self.loop = asyncio.get_running_loop()
        self.in_flight = 0
        self.is_overloaded = False
        self.refused = 0
        self._max_lag = max_lag
        self._max_in_flight = max_in_flight
        self._cooldown = cooldown
        self._context = contextvars.Context()

        self._tick_due: float | None = None
        self._last_lag = 0.0
        self._had_traffic = False

        self._line: deque[tuple[float, asyncio.Future[None]]] = deque()
        self._line_clock = 0.0
        self._usual_turn = 0.0

        self._overloaded_since = self._period_start = 0.0
        self._period_lag = 0.0

    def notice_request(self) -> None:
        """The loop is timed only while it has traffic, so that an idle worker sleeps."""
        self._had_traffic = True
        if self._tick_due is None:
            self._schedule_tick()

    def can_tell_at_once(self) -> bool:
        """False if a newcomer must `wait_in_line` before `is_overloaded` applies to it."""
        if self.is_overloaded:
            return True
        if self._max_in_flight and self.in_flight >= self._max_in_flight:
            self._overload(f"{self.in_flight} requests are in flight")
        elif len(self._line) >= _LONGEST_LINE:
            self._overload(f"{len(self._line)} newcomers are waiting for the event loop")
        elif self._max_lag and self._tick_due:
            return not self._line and self._last_lag <= _SLACK and monotonic() - self._tick_due <= _SLACK
        return True

    async def wait_in_line(self) -> None:
        if not self._line:
            self.loop.call_soon(self._move_line, monotonic(), 0, context=self._context)
        self._line.append((self._line_clock, turn := self.loop.create_future()))
        await turn
        if self._max_in_flight and self.in_flight >= self._max_in_flight:
            self.can_tell_at_once()

    def _move_line(self, turn_start: float, last_batch: int) -> None:
        assert self._max_lag
        now, line = monotonic(), self._line
        # No single turn counts in full: one stall is no overload.
        self._line_clock += min(now - turn_start, self._max_lag / 3)
        if not self.is_overloaded and self._line_clock - line[0][0] > self._max_lag:
            self._overload(f"the event loop has had no time for newcomers for {self._max_lag * 1000:g} ms")
        batch = self._next_batch(now - turn_start, last_batch)
        for _ in range(len(line) if self.is_overloaded else min(batch, len(line))):
            if not (turn := line.popleft()[1]).done():
                turn.set_result(None)
        if line:
            self.loop.call_soon(self._move_line, now, batch, context=self._context)

    def _next_batch(self, turn: float, last_batch: int) -> int:
        """Doubles for as long as newcomers add little to a turn of the loop."""
        assert self._max_lag
        # Turns are never idle beside a job that computes in short slices, and that is no overload either.
        self._usual_turn = min(turn, self._usual_turn) if last_batch else turn
        if self._usual_turn > self._max_lag * _LONGEST_USUAL_TURN or turn > self._usual_turn + _SLACK:
            return 0
        return 2 * last_batch or 1

    def _schedule_tick(self) -> None:
        self._tick_due = due = monotonic() + _TICK
        self.loop.call_later(_TICK, self._tick, due, context=self._context)

    def _tick(self, due: float) -> None:
        now = monotonic()
        lag = now - due
        if self.is_overloaded:
            self._watch_for_calm(now, lag)
        elif self._max_lag and min(lag, self._last_lag) > self._max_lag and self._had_traffic:
            self._overload(f"the event loop is {lag * 1000:.0f} ms late")
        self._last_lag = lag
        if self._had_traffic or self.is_overloaded or lag > _SLACK:
            self._had_traffic = False
            self._schedule_tick()
        else:
            self._tick_due = None

    def _overload(self, cause: str) -> None:
        self.is_overloaded, self.refused = True, 0
        self._overloaded_since = monotonic()
        self._begin_period(self._overloaded_since)
        # The line may outlast the ticks, and only they can end the overload.
        if self._tick_due is None:
            self._schedule_tick()
        _log.warning("Overloaded, so newcomers get 503: %s", cause)

    def _begin_period(self, now: float) -> None:
        self._period_start, self._period_lag = now, 0.0

    def _watch_for_calm(self, now: float, lag: float) -> None:
        if self._max_lag and lag > _SLACK:
            self._period_lag += lag
        if (length := now - self._period_start) < self._cooldown:
            return
        is_crowded = self._max_in_flight and self.in_flight > self._max_in_flight * _CALM_IN_FLIGHT_SHARE
        if is_crowded or self._period_lag > length * _CALM_LATE_SHARE:
            self._begin_period(now)
        else:
            self.is_overloaded = False
            seconds = now - self._overloaded_since
            _log.info("Admitting newcomers again, after %d refusals in %.1f s", self.refused, seconds)
