"""All that the members share."""

import asyncio
from time import monotonic_ns

from supervisor.ipc.channel import Channel
from supervisor.ipc.cluster import RedisConfig
from supervisor.store.admission import Admissions
from supervisor.store.locks import Locks
from supervisor.store.member import Claim, Member
from supervisor.store.notes import Notes
from supervisor.store.pacer import SLICE_NS
from supervisor.store.rates import Rates
from supervisor.store.values import Values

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
        self.locks: Locks[Claim] = Locks(Claim.grant)
        self.topics: dict[str, set[Claim]] = {}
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
