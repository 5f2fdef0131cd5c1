"""The master's side of `supervisor.cluster`."""

import asyncio

from supervisor.ipc.cluster import StateSummary
from supervisor.settings import Settings
from supervisor.store.engine import Engine
from supervisor.store.redis_config import redis_config, without_secrets


class Hub(Engine):
    def __init__(self, loop: asyncio.AbstractEventLoop, settings: Settings) -> None:
        super().__init__(loop, settings.state_memory, settings.rate_limit_memory, redis_config(settings))

    def summary(self) -> StateSummary:
        backend = without_secrets(self.redis.url) if self.redis else "master"
        values, rates = self.values.table, self.rates.table
        return StateSummary(
            backend, values.count, values.memory, rates.count, rates.memory, self.admissions.switch
        )
