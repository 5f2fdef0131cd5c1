"""Evens out idle connections, once, after a worker has joined or was passed over."""

import math

from supervisor.ipc.scoreboard import ABSENT, Row
from supervisor.protocols.site import OpenConnection, Site, in_ticks
from supervisor.worker.connections.acceptor import Acceptor
from supervisor.worker.connections.handoff import Handoff

_ROUND_TICKS = in_ticks(5)


class Spreader:
    def __init__(self, site: Site, row: Row, acceptor: Acceptor, handoff: Handoff) -> None:
        self._site = site
        self._row = row
        self._acceptor = acceptor
        self._handoff = handoff
        self._excess = 0
        self._ticks_left = 0

    def _begin(self) -> None:
        """Shed what is above the fair share: idle connections now, and busy ones as they finish."""
        loads = [load for load in self._acceptor.peer_loads() if load != ABSENT]
        held = self._row.connections
        share = math.ceil((held + sum(loads)) / (len(loads) + 1))
        if held > share + share // 16 + self._acceptor.churn_slack:
            self._excess = held - share
            self._ticks_left = _ROUND_TICKS
            self._site.on_idle = self._shed
            self._shed_idle()

    def tick(self) -> None:
        if self._excess:
            self._ticks_left -= 1
            if self._ticks_left:
                self._shed_idle()
            else:
                self._end()
        elif self._acceptor.may_be_uneven and self._acceptor.all_peers_answer:
            self._acceptor.may_be_uneven = False
            self._begin()

    def _shed_idle(self) -> None:
        for connection in list(self._site.connections):
            if not self._excess or (connection.movable and not self._shed(connection)):
                break

    def _shed(self, connection: OpenConnection) -> bool:
        if moved := self._handoff.give(connection):
            self._row.closed -= 1  # Counted as a close, a move would suggest short-lived connections.
            self._excess -= 1
            if not self._excess:
                self._end()
        return moved

    def _end(self) -> None:
        self._excess = 0
        self._site.on_idle = None
