"""Counts responses for the master's metrics, in batches, so that each costs only an append."""

from bisect import bisect_right

from supervisor.ipc.channel import Channel
from supervisor.observe.metrics.messages import LATENCY_BOUNDS, Tally
from supervisor.protocols.site import Site
from supervisor.worker.half import WorkerHalf

_LEAST_LAG = 0.002  # Timers are a millisecond coarse.


class Tallier(WorkerHalf):
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._durations: dict[int, list[float]] | None = None
        self._tally = Tally()

    def on_serve(self, site: Site | None) -> None:
        if site:
            self._durations = site.durations
            site.durations.clear()  # The requests for --ready-path do not count.

    def on_drained(self) -> None:
        self.on_tick(0.0)

    def on_tick(self, lag: float) -> None:
        if self._durations is None:
            return
        for status, durations in self._durations.items():
            durations.sort()
            at_most = [bisect_right(durations, bound) for bound in LATENCY_BOUNDS]
            self._tally.add(Tally({status: len(durations)}, at_most, sum(durations)))
        self._durations.clear()
        self._tally.lag = max(self._tally.lag, lag if lag > _LEAST_LAG else 0.0)
        # While the master is not reading, the counts add up here instead of in the channel.
        if (self._tally.responses or self._tally.lag) and not self._channel.backlog:
            self._channel.send(self._tally)
            self._tally = Tally()
