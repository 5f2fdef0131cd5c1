"""What /metrics shows."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice

from supervisor.ipc.messages import LATENCY_BOUNDS, AskMetrics
from supervisor.ipc.status import Status, WorkerStatus
from supervisor.master.reports import Reports
from supervisor.observe.metrics.exposition import Labels, Metric, lines_of

_PREFIX = "asgi_supervisor_"
_WAIT = 0.015
_LINES_PER_TURN = 500

_BY_SLOT = {
    "requests_in_flight": ("in_flight", "Requests and WebSockets whose handlers are running."),
    "connections": ("connections", "Open client connections."),
    "private_memory_bytes": ("private_memory", "Memory that no other process shares."),
    "resident_memory_bytes": ("rss", "Resident memory, shared pages included."),
}


class Metrics:
    def __init__(self, reports: Reports) -> None:
        self._reports = reports
        self._children = reports.children
        self._telemetry = reports.children.telemetry

    async def render(self) -> bytes:
        # Whatever is late is shown as it last was, so that a blocked worker never holds up a scrape.
        await asyncio.gather(self._reports.refresh_usage(_WAIT), self._refresh_app_metrics())
        ours = list(self._own(self._reports.snapshot()))
        theirs = [
            each for each in await self._telemetry.app_metrics.merged() if not each.name.startswith(_PREFIX)
        ]
        lines = chain.from_iterable(map(lines_of, ours + theirs))
        pieces = []
        while piece := "".join(islice(lines, _LINES_PER_TURN)):
            pieces.append(piece.encode(errors="replace"))
            await asyncio.sleep(0)
        return b"".join(pieces)

    async def _refresh_app_metrics(self) -> None:
        store = self._telemetry.app_metrics
        asked = set()
        for process in self._children.by_row.values():
            if process.is_promoted and process.id not in store.awaited:
                asked.add(process.id)
                process.channel.send(AskMetrics())
        store.awaited |= asked
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAIT):
                while asked & store.awaited:
                    store.updated.clear()
                    await store.updated.wait()

    def _own(self, status: Status) -> Iterator[Metric]:
        totals = self._telemetry.totals
        responses = {_label("status", code): count for code, count in sorted(totals.responses.items())}
        yield _metric(
            "requests_total", "counter", "Responses by status; 499 is a client that left.", responses
        )
        yield self._latency()
        for name, (field, text) in _BY_SLOT.items():
            summed: defaultdict[Labels, float] = defaultdict(float)
            for worker in status.workers:
                summed[_label("slot", worker.slot)] += getattr(worker, field)
            yield _metric(name, "gauge", text, summed)
        lags = {_label("slot", each.slot): _lag(each) for each in sorted(status.workers, key=_lag)}
        yield _metric("loop_lag_seconds", "gauge", "The event loop's worst delay in the last seconds.", lags)
        waiting = self._reports.listeners.accept_queues()
        queues = {_label("address", name): count for name, count in waiting.items()}
        yield _metric("accept_queue", "gauge", "Connections that wait to be accepted.", queues)
        states = ("starting", "ready", "serving", "draining", "ending", "waiting")
        for name, members in (("workers", status.workers), ("offload_processes", status.offload.processes)):
            counts = {
                _label("state", state): sum(each.state == state for each in members) for state in states
            }
            yield _metric(name, "gauge", "Processes by state.", counts)
        for name, kind, text, value in (
            ("stalls_total", "counter", "Times that an event loop was blocked too long.", status.stall_count),
            (
                "restarts_total",
                "counter",
                "Workers replaced after a crash, a hang or recycling.",
                status.restarts,
            ),
            ("offload_queue", "gauge", "Jobs that wait for the offload pool.", status.offload.waiting),
            ("state_keys", "gauge", "Keys of shared state in the master.", status.shared_state.keys),
            ("state_bytes", "gauge", "Memory of shared state in the master.", status.shared_state.memory),
            ("ready", "gauge", "1 while /readyz answers 200.", int(status.ready)),
            ("release", "gauge", "The number of the serving release.", status.release or 0),
        ):
            yield _metric(name, kind, text, {(): value})

    def _latency(self) -> Metric:
        totals = self._telemetry.totals
        name = f"{_PREFIX}request_duration_seconds"
        count = sum(totals.responses.values())
        buckets = zip((*LATENCY_BOUNDS, "+Inf"), (*totals.at_most, count), strict=True)
        samples: dict[tuple[str, Labels], float] = {
            (f"{name}_bucket", _label("le", le)): n for le, n in buckets
        }
        samples |= {(f"{name}_sum", ()): totals.seconds, (f"{name}_count", ()): count}
        return Metric(name, "histogram", "From a request's head to the end of its response.", samples)


def _lag(worker: WorkerStatus) -> float:
    return max(worker.lag, worker.blocked_for)


def _label(name: str, value: object) -> Labels:
    return ((name, str(value)),)


def _metric(name: str, kind: str, text: str, values: Mapping[Labels, float]) -> Metric:
    return Metric(_PREFIX + name, kind, text, {(_PREFIX + name, labels): n for labels, n in values.items()})
