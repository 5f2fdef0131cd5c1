"""Ties a worker to the shared state."""

import asyncio
from urllib.parse import unquote

from supervisor.cluster.in_worker.current import install
from supervisor.cluster.in_worker.link import Link
from supervisor.cluster.redis_config import redis_config
from supervisor.ipc.channel import Channel
from supervisor.settings import Settings


class Attachment(Link):
    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        channel: Channel,
        settings: Settings,
        slot: int,
        release: int,
        shared_memory: int | None = None,
    ) -> None:
        """Takes over the descriptor `shared_memory`."""
        super().__init__(loop, channel, slot)
        self.release = release
        self.shared_memory = shared_memory
        if settings.ready_path and slot >= 0:
            self.ready_path = unquote(settings.ready_path.partition("?")[0])
        if config := redis_config(settings):
            self.use_redis(config)
        install(self)

    def drain(self) -> None:
        self.draining.set()
