"""Gives each child and each client of the control socket its part in the shared state."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Any

from supervisor.cluster.in_master.member import Member, Store
from supervisor.cluster.in_master.pacer import Handlers
from supervisor.cluster.in_master.values import Values
from supervisor.cluster.redis_config import redis_config, without_secrets
from supervisor.ipc.channel import Channel
from supervisor.master.child import ChildProcess
from supervisor.master.half import MasterHalf
from supervisor.master.lifecycle import actions
from supervisor.master.lifecycle.records import TEMPLATE, WORKER
from supervisor.observe.metrics.exposition import Metric, own_metric
from supervisor.settings import Settings


class Engine(MasterHalf):
    def __init__(
        self, loop: asyncio.AbstractEventLoop, settings: Settings, others: list[Callable[[Channel], Handlers]]
    ) -> None:
        """`others` give the handlers of other features, whose requests are paced with the cluster's own."""
        self._store = Store(loop, Values(settings.state_memory), redis_config(settings))
        self._others = others
        self._table = self._store.values.table
        self._table.keep_sweeping(loop)

    def join(self, channel: Channel, slot: int | None, release: int | None) -> Member:
        handlers = {kind: handler for each in self._others for kind, handler in each(channel).items()}
        return Member(self._store, channel, slot, release, handlers)

    def on_child(self, child: ChildProcess) -> None:
        if child.role is not TEMPLATE:
            self.join(child.channel, child.slot if child.role is WORKER else None, child.release)

    def on_client(self, channel: Channel) -> None:
        self.join(channel, None, None)

    def on_gone(self, channel: Channel) -> None:
        if member := self._store.members.get(channel):
            member.leave()

    def perform(self, action: actions.Action, child: ChildProcess | None) -> None:
        match action:
            # Other roles are never told that they serve, and so never own a singleton.
            case actions.Promote() if child and child.role is WORKER:
                self._store.members[child.channel].serve()
            case actions.Retire() if child:
                self._store.members[child.channel].drain()
            case actions.ForgetRelease(release):
                self._store.notes.forget(release)

    def add_status(self, status: dict[str, Any]) -> None:
        backend = without_secrets(self._store.redis.url) if self._store.redis else "master"
        status["shared_state"] = {"backend": backend, "keys": self._table.count, "memory": self._table.memory}

    def metrics(self) -> Iterator[Metric]:
        yield own_metric("state_keys", "gauge", "Keys of shared state in the master.", self._table.count)
        yield own_metric("state_bytes", "gauge", "Memory of shared state in the master.", self._table.memory)
