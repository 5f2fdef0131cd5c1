"""One process's part in the shared state: its requests, and the locks and subscriptions it has open."""

import asyncio
import enum
from collections import deque

import msgspec

from supervisor.cluster import messages as wire
from supervisor.cluster.in_master.locks import Locks
from supervisor.cluster.in_master.notes import Notes
from supervisor.cluster.in_master.pacer import REPLY_BACKLOG, Handlers, Pacer
from supervisor.cluster.in_master.values import Values
from supervisor.ipc.channel import Channel

_DELIVERY_BACKLOG = 16 * 1024**2
_DELIVERY_WEIGHT = 128
_BURST_SECONDS = 0.001
_SHARED_PAYLOAD = 32 * 1024


class Registration(msgspec.Struct, eq=False, gc=False):
    member: Member
    id: int
    name: str
    is_subscription: bool

    def grant(self, token: int) -> None:
        self.member.channel.send(wire.Granted(self.id, token))


class Store:
    """All that the members share."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, values: Values, redis: wire.RedisConfig | None
    ) -> None:
        self.loop, self.values, self.redis = loop, values, redis
        self.notes = Notes()
        self.locks: Locks[Registration] = Locks(Registration.grant)
        self.topics: dict[str, set[Registration]] = {}
        self.members: dict[Channel, Member] = {}


class _Phase(enum.IntEnum):
    """When workers share a slot, the one in the highest phase gets its messages."""

    STARTING = 0
    DRAINING = 1
    SERVING = 2


class Member:
    def __init__(
        self, store: Store, channel: Channel, slot: int | None, release: int | None, further: Handlers
    ) -> None:
        self.channel = channel
        self._store = store
        self._slot = slot
        self._release = release
        self._phase = _Phase.STARTING
        self._worker_id: str | None = None
        self._is_in_burst = False
        self._registrations: dict[int, Registration] = {}
        self._held: deque[wire.Delivery | wire.Ended] = deque()
        """What a peer that lags has yet to get. In the channel, each reply would wait behind all of it."""
        self._held_weight = 0
        handlers: Handlers = {
            wire.Get: store.values.get,
            wire.GetMany: store.values.get_many,
            wire.Put: store.values.put,
            wire.Swap: store.values.swap,
            wire.Incr: store.values.incr,
            wire.Delete: store.values.delete,
            wire.ListKeys: store.values.list_keys,
            wire.ReadNote: self._read_note,
            wire.WriteNote: self._write_note,
            wire.Acquire: self._acquire,
            wire.Subscribe: self._subscribe,
            wire.Abandon: lambda request, _: self._end_registration(request.registration),
            wire.Publish: self._publish,
            wire.Introduce: self._introduce,
            wire.Locate: self._locate,
            wire.AskBackend: lambda *_: store.redis,
            **further,
        }
        self._pacer = Pacer(store.loop, channel, handlers)
        store.members[channel] = self
        channel.on_drained = lambda: store.loop.call_soon(self._take_turns)

    def serve(self) -> None:
        self._phase = _Phase.SERVING
        self.channel.send(wire.TakesTraffic(0))

    def drain(self) -> None:
        self._phase = _Phase.DRAINING

    def leave(self) -> None:
        """The process has exited, so nothing that it held is in use. Closes the channel."""
        self._store.members.pop(self.channel, None)
        self._held.clear()
        self._pacer.finish_with(wire.Abandon(0, registration) for registration in self._registrations)

    def _read_note(self, request: wire.ReadNote, now: int) -> str | None:
        return self._store.notes.read(self._release if request.per_release else None, request.name)

    def _write_note(self, request: wire.WriteNote, now: int) -> None:
        release = self._release if request.per_release else None
        self._store.notes.write(release, request.name, request.failure)

    def _acquire(self, request: wire.Acquire, now: int) -> int | None:
        registration = self._open_registration(request.id, request.name, is_subscription=False)
        token = self._store.locks.try_acquire(request.name, request.limit)
        if token is None and request.wait:
            self._store.locks.enqueue(request.name, request.limit, registration)
        elif token is None:
            del self._registrations[registration.id]
        return token

    def _subscribe(self, request: wire.Subscribe, now: int) -> None:
        registration = self._open_registration(request.id, request.topic, is_subscription=True)
        self._store.topics.setdefault(request.topic, set()).add(registration)

    def _publish(self, request: wire.Publish, now: int) -> int:
        subscribers = self._store.topics.get(request.topic, ())
        for registration in tuple(subscribers):
            registration.member._deliver(
                wire.Delivery(registration.id, request.payload), len(subscribers) > 1
            )
        return len(subscribers)

    def _deliver(self, delivery: wire.Delivery, is_broadcast: bool) -> None:
        if self._held or self.channel.backlog:
            self._hold(delivery)
        elif len(delivery.payload) >= _SHARED_PAYLOAD:
            self._send(delivery)
        elif is_broadcast and self._is_in_burst:
            # Waking every worker for every message of a burst costs more than handling the messages.
            self.channel.send_with_next(delivery, len(delivery.payload))
        else:
            self.channel.send(delivery, len(delivery.payload))
            if is_broadcast:
                self._is_in_burst = True
                self._store.loop.call_later(_BURST_SECONDS, self._end_burst)

    def _hold(self, delivery: wire.Delivery) -> None:
        # Replies now wait for an empty channel too, or a steady flow of them would starve these.
        self._pacer.most_backlog = 0
        if self._held_weight > _DELIVERY_BACKLOG:
            self._end_registration(delivery.id)
            text = f"this process fell more than {_DELIVERY_BACKLOG} bytes behind, so messages were missed"
            self._held.append(wire.Ended(delivery.id, "overflow", text))
        else:
            self._held_weight += len(delivery.payload) + _DELIVERY_WEIGHT
            self._held.append(delivery)

    def _take_turns(self) -> None:
        """The channel has emptied: replies go first, and then at least one of the messages that wait."""
        self._pacer.take_turn()
        while self._held:
            if isinstance(event := self._held.popleft(), wire.Delivery):
                self._held_weight -= len(event.payload) + _DELIVERY_WEIGHT
                self._send(event)
            else:
                self.channel.send(event)
            if self.channel.backlog:
                break
        if not self._held:
            self._pacer.most_backlog = REPLY_BACKLOG

    def _send(self, delivery: wire.Delivery) -> None:
        if len(delivery.payload) >= _SHARED_PAYLOAD:
            self.channel.send_with_payload(wire.Delivery(delivery.id, b""), delivery.payload)
        else:
            self.channel.send(delivery, len(delivery.payload))

    def _end_burst(self) -> None:
        self._is_in_burst = False
        self.channel.flush()

    def _introduce(self, request: wire.Introduce, now: int) -> None:
        self._worker_id = request.worker_id

    def _locate(self, request: wire.Locate, now: int) -> str | None:
        in_slot = [member for member in self._store.members.values() if member._slot == request.slot]
        if not in_slot:
            return None
        return max(in_slot, key=lambda member: (member._phase, member._release or 0))._worker_id

    def _open_registration(self, registration_id: int, name: str, *, is_subscription: bool) -> Registration:
        if len(self._registrations) >= wire.MAX_REGISTRATIONS or registration_id in self._registrations:
            raise wire.StoreError(
                "limit", f"a process may have {wire.MAX_REGISTRATIONS} locks and topics open"
            )
        registration = self._registrations[registration_id] = Registration(
            self, registration_id, name, is_subscription
        )
        return registration

    def _end_registration(self, registration_id: int) -> None:
        if (registration := self._registrations.pop(registration_id, None)) is None:
            return
        if registration.is_subscription:
            subscribers = self._store.topics[registration.name]
            subscribers.remove(registration)
            if not subscribers:
                del self._store.topics[registration.name]
        else:
            self._store.locks.leave(registration.name, registration)
