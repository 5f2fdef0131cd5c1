"""Takes what systemd passes to a service, and tells it how the service fares."""

import os
import socket
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from supervisor.master.lifecycle.records import State

if TYPE_CHECKING:
    from supervisor.master.lifecycle.machine import Lifecycle

VARIABLES = (
    "NOTIFY_SOCKET",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
    "LISTEN_PID",
    "LISTEN_PIDFDID",
    "LISTEN_FDS",
    "LISTEN_FDNAMES",
)
"""No release gets these, or its app could speak for the service, or look for sockets that it lacks."""
_FIRST_DESCRIPTOR = 3
_PING_PERIOD = 0.5
_EXTENSION = 10


class ServiceManager:
    def __init__(self, main_pid: int | None) -> None:
        """`main_pid` is the process that systemd would have meant, or None if it did not mean us."""
        given = {name: os.environ.get(name, "") for name in VARIABLES}
        count = _number(given["LISTEN_FDS"]) if given["LISTEN_PID"] == str(main_pid) else 0
        self.descriptors = range(_FIRST_DESCRIPTOR, _FIRST_DESCRIPTOR + min(count, 1024))
        self._address = given["NOTIFY_SOCKET"] if main_pid else ""
        if self._address:
            self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
            self._socket.setblocking(False)
        is_watched = given["WATCHDOG_PID"] in ("", str(main_pid))
        self._watchdog = _number(given["WATCHDOG_USEC"]) / 1e6 if is_watched else 0
        self._phase = "starting"
        self._status = ""
        self._next_ping = 0.0

    def note_refused_reload(self) -> None:
        """Type=notify-reload waits for a reload to begin and to end, even for one that came to nothing."""
        if self._phase == "serving" and self._send(_reloading()):
            self._phase = "reloading"

    def update(
        self,
        lifecycle: Lifecycle,
        addresses: list[str],
        reload_error: str | None,
        is_announcement_pending: bool,
    ) -> None:
        """Send what has changed. What a full socket refuses is still a change at the next call."""
        if not self._address:
            return
        now, phase = time.monotonic(), lifecycle.phase
        if is_announcement_pending and (self._phase, phase) == ("reloading", "serving"):
            phase = "reloading"
        lines = []
        if phase != self._phase:
            lines += {
                "serving": ["READY=1"],
                "reloading": _reloading(),
                "stopping": ["STOPPING=1"],
            }[phase]
        if (status := _describe(lifecycle, addresses, reload_error)) != self._status:
            lines.append(f"STATUS={status}")
        if lines or now >= self._next_ping:
            if self._watchdog:
                lines.append("WATCHDOG=1")
            # Our own limits bound each of these, and say why when they are passed.
            if lifecycle.fleet.candidate or lifecycle.stopping:
                lines.append(f"EXTEND_TIMEOUT_USEC={_EXTENSION * 10**6}")
        if lines and self._send(lines):
            self._phase, self._status = phase, status
            self._next_ping = now + min(_PING_PERIOD, self._watchdog / 4 or _PING_PERIOD)

    def _send(self, lines: list[str]) -> bool:
        address = "\0" + self._address[1:] if self._address.startswith("@") else self._address
        with suppress(OSError):
            return bool(self._socket.sendto("\n".join(lines).encode(errors="replace"), address))
        return False


def _reloading() -> list[str]:
    return ["RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}"]


def _number(text: str) -> int:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 20 else 0


def _describe(lifecycle: Lifecycle, addresses: list[str], reload_error: str | None) -> str:
    fleet = lifecycle.fleet
    draining = len(fleet.workers(State.DRAINING))
    if lifecycle.stopping:
        return f"Stopping; workers left: {len(fleet.workers())}"
    parts = []
    if fleet.current:
        parts.append(
            f"Serving {fleet.settings.app} on {', '.join(addresses)}: release {fleet.current.number}, "
            f"{len(fleet.workers(State.SERVING))} of {fleet.wanted} workers"
        )
    if draining:
        parts.append(f"{draining} draining")
    if fleet.candidate:
        ready = sum(each.release is fleet.candidate for each in fleet.workers(State.READY, State.SERVING))
        parts.append(f"starting release {fleet.candidate.number}, {ready} of {fleet.wanted} workers ready")
    elif reload_error:
        parts.append("the last reload failed (see supervisor status)")
    text = " ".join("; ".join(parts).split())
    return text[:1].upper() + text[1:1000]
