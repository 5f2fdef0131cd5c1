"""The master's side of `supervisor.cluster`."""

import asyncio

from supervisor.cluster.in_master.engine import Engine
from supervisor.cluster.messages import StateSummary
from supervisor.cluster.redis_config import redis_config, without_secrets
from supervisor.settings import Settings


class Hub(Engine):
    def __init__(self, loop: asyncio.AbstractEventLoop, settings: Settings) -> None:
        super().__init__(loop, settings.state_memory, settings.rate_limit_memory, redis_config(settings))

    def summary(self) -> StateSummary:
        backend = without_secrets(self.redis.url) if self.redis else "master"
        values, rates = self.values.table, self.rates.table
        return StateSummary(
            backend, values.count, values.memory, rates.count, rates.memory, self.admissions.switch
        )
