"""Counts responses for the master's metrics, in batches, so that each costs only an append."""

from bisect import bisect_right

from supervisor.ipc.channel import Channel
from supervisor.ipc.messages import LATENCY_BOUNDS, Tally


class Tallier:
    def __init__(self, channel: Channel, durations: dict[int, list[float]]) -> None:
        self._channel = channel
        self._durations = durations
        self._tally = Tally()

    def flush(self, lag: float = 0.0) -> None:
        for status, durations in self._durations.items():
            durations.sort()
            at_most = [bisect_right(durations, bound) for bound in LATENCY_BOUNDS]
            self._tally.add(Tally({status: len(durations)}, at_most, sum(durations)))
        self._durations.clear()
        self._tally.lag = max(self._tally.lag, lag)
        # While the master is not reading, the counts add up here instead of in the channel.
        if (self._tally.responses or self._tally.lag) and not self._channel.backlog:
            self._channel.send(self._tally)
            self._tally = Tally()
