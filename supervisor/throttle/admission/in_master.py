"""The only writer of the memory that `throttle.Admission` reads."""

from functools import cached_property
from typing import Any

from supervisor.cluster.in_master.pacer import Handlers
from supervisor.cluster.messages import StoreError
from supervisor.ipc.channel import Channel
from supervisor.master.child import ChildProcess
from supervisor.master.half import MasterHalf
from supervisor.system.log import logger
from supervisor.throttle.admission import filters
from supervisor.throttle.admission import messages as wire

_CROWDED = 750_000
_CLOCK_TOLERANCE_NS = 10 * 10**9
_MERGER_SILENCE_NS = 5 * 10**9


class Admissions(MasterHalf):
    def __init__(self) -> None:
        self.descriptor = filters.create()
        self.switch: wire.Switch = "auto"
        self._merger: object = None
        self._merger_heard = 0

    @cached_property
    def _filters(self) -> filters.Filters:
        return filters.Filters(self.descriptor, writable=True)

    def handlers(self, channel: Channel) -> Handlers:
        return {
            wire.Remember: self.remember,
            wire.SetSwitch: self.set_switch,
            wire.LeadMerging: lambda _, now: self.lead_merging(channel, now),
            wire.AdoptKey: self.adopt_key,
            wire.MergeFilter: self.merge,
        }

    def descriptors(self, child: ChildProcess) -> dict[str, int]:
        return {"admission filters": self.descriptor}

    def add_status(self, status: dict[str, Any]) -> None:
        status["shared_state"]["overload_switch"] = self.switch

    def remember(self, request: wire.Remember, now: int) -> None:
        if self._filters.generations[request.generation].add(request.digest) == _CROWDED:
            logger.warning(
                "Admission has seen %d tokens within a minute, so more strangers will pass for known users. "
                "If the tokens are made up, give it a key= function that checks them",
                _CROWDED,
            )

    def set_switch(self, request: wire.SetSwitch, now: int) -> wire.Switch:
        if request.position and request.position != self.switch:
            self.switch = self._filters.switch = request.position
            logger.info("The overload switch is now %s", self.switch)
        return self.switch

    def lead_merging(self, channel: Channel, now: int) -> bool:
        if self._merger in (None, channel) or now - self._merger_heard > _MERGER_SILENCE_NS:
            self._merger, self._merger_heard = channel, now
        return self._merger is channel

    def on_gone(self, channel: Channel) -> None:
        if self._merger is channel:
            self._merger = None

    def adopt_key(self, request: wire.AdoptKey, now: int) -> int | None:
        generation = self._filters.active
        if (
            generation.key != request.key
            or abs(generation.clock_offset - request.clock_offset) > _CLOCK_TOLERANCE_NS
        ):
            generation = self._filters.other(generation)
            if not generation.is_empty():
                return None
            generation.reset(request.key, request.clock_offset)
            self._filters.activate(generation)
        return generation.index

    def merge(self, request: wire.MergeFilter, now: int) -> None:
        if request.start + len(request.piece) > wire.FILTER_SIZE:
            raise StoreError("limit", "the piece ends past the filter")
        self._filters.generations[request.generation].merge(request.minute, request.start, request.piece)
