"""All that the members share."""

import asyncio
from time import monotonic_ns

from supervisor.cluster.in_master.locks import Locks
from supervisor.cluster.in_master.member import Member, Registration
from supervisor.cluster.in_master.notes import Notes
from supervisor.cluster.in_master.pacer import SLICE_NS
from supervisor.cluster.in_master.values import Values
from supervisor.cluster.messages import RedisConfig
from supervisor.ipc.channel import Channel
from supervisor.throttle.admission.in_master import Admissions
from supervisor.throttle.rate_limit.in_master import Rates

_SWEEP_INTERVAL = 1.0


class Engine:
    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        state_memory: int,
        rate_limit_memory: int,
        redis: RedisConfig | None = None,
    ) -> None:
        self.loop = loop
        self.redis = redis
        self.values = Values(state_memory)
        self.rates = Rates(rate_limit_memory)
        self.notes = Notes()
        self.admissions = Admissions()
        self.shared_memory = self.admissions.descriptor
        """A descriptor for each member's process to get a copy of."""
        self.locks: Locks[Registration] = Locks(Registration.grant)
        self.topics: dict[str, set[Registration]] = {}
        self.members: set[Member] = set()
        loop.call_later(_SWEEP_INTERVAL, self._sweep)

    def join(self, channel: Channel, *, slot: int | None, release: int | None) -> Member:
        self.members.add(member := Member(self, channel, slot, release))
        return member

    def forget_release(self, release: int) -> None:
        self.notes.forget(release)

    def _sweep(self) -> None:
        slice_end = monotonic_ns() + SLICE_NS
        while (now := monotonic_ns()) < slice_end:
            if not self.values.table.remove_expired(now) | self.rates.table.remove_expired(now):
                self.loop.call_later(_SWEEP_INTERVAL, self._sweep)
                return
        self.loop.call_soon(self._sweep)
