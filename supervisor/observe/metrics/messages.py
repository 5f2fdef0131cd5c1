"""What children count, and how the master asks for it."""

import msgspec

from supervisor.ipc.framing import Message

LATENCY_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0)


class Tally(Message):
    """What has happened since the last one."""

    responses: dict[int, int] = msgspec.field(default_factory=dict)
    at_most: list[int] = msgspec.field(default_factory=lambda: [0] * len(LATENCY_BOUNDS))
    """How many took at most each of LATENCY_BOUNDS."""
    seconds: float = 0.0
    lag: float = 0.0

    def add(self, other: Tally) -> None:
        for status, count in other.responses.items():
            self.responses[status] = self.responses.get(status, 0) + count
        self.at_most = [ours + theirs for ours, theirs in zip(self.at_most, other.at_most, strict=True)]
        self.seconds += other.seconds


class AskMetrics(Message):
    pass


class Family(msgspec.Struct, array_like=True):
    name: str
    kind: str
    help: str
    samples: list[tuple[str, dict[str, str], float]]


class AppMetrics(Message):
    families: list[Family]
