"""Rate limits as sliding logs. Fixed windows and token buckets let up to twice the limit through."""

import asyncio
import struct
from bisect import bisect_right
from typing import Any

from supervisor.cluster.in_master.pacer import Handlers
from supervisor.cluster.in_master.table import Table, cost
from supervisor.ipc.channel import Channel
from supervisor.master.half import MasterHalf
from supervisor.throttle.rate_limit.messages import Hit

_TIME = struct.Struct("q")


class Rates(MasterHalf):
    def __init__(self, loop: asyncio.AbstractEventLoop, budget: int) -> None:
        self.table = Table(budget, "--rate-limit-memory")
        self.table.keep_sweeping(loop)

    def handlers(self, _: Channel) -> Handlers:
        return {Hit: self.hit}

    def add_status(self, status: dict[str, Any]) -> None:
        status["shared_state"].update(rate_limit_keys=self.table.count, rate_limit_memory=self.table.memory)

    def hit(self, request: Hit, now: int) -> float:
        entry = self.table.find(request.key, now)
        # The times at which earlier hits stop counting, in order.
        log = entry.value if entry else bytearray()
        assert isinstance(log, bytearray)
        with memoryview(log).cast("q") as ends:
            if len(ends) >= request.limit and ends[-request.limit] > now:
                return (ends[-request.limit] - now) / 1e9
            stale = bisect_right(ends, now) * _TIME.size
        self.table.reserve(cost(request.key, len(log) - stale + _TIME.size, True, False), [request.key], now)
        if entry:
            self.table.remove(request.key)
        del log[:stale]
        log += _TIME.pack(now + int(request.period * 1e9))
        self.table.store(request.key, log, self.table.expiry_after(request.period, now), False)
        return 0
