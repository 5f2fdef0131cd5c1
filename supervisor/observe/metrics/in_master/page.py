"""What /metrics shows."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice

from supervisor.ipc.status import WorkerStatus
from supervisor.master.main import Master
from supervisor.observe.metrics.exposition import PREFIX, Labels, Metric, by_state, lines_of, own_metric
from supervisor.observe.metrics.in_master.totals import Totals
from supervisor.observe.metrics.messages import LATENCY_BOUNDS, AskMetrics

_WAIT = 0.015
_LINES_PER_TURN = 500

_BY_SLOT = {
    "requests_in_flight": ("in_flight", "Requests and WebSockets whose handlers are running."),
    "connections": ("connections", "Open client connections."),
    "private_memory_bytes": ("private_memory", "Memory that no other process shares."),
    "resident_memory_bytes": ("rss", "Resident memory, shared pages included."),
}


class MetricsPage:
    def __init__(self, master: Master, totals: Totals, others: list[Callable[[], Iterator[Metric]]]) -> None:
        """`others` give the metrics of other features."""
        self._master = master
        self._totals = totals
        self._sources = [self._own, *others]

    async def render(self) -> bytes:
        # Whatever is late is shown as it last was, so that a blocked worker never holds up a scrape.
        await asyncio.gather(self._master.reports.refresh_usage(_WAIT), self._refresh_app_metrics())
        ours = [each for source in self._sources for each in source()]
        theirs = [
            each for each in await self._totals.app_metrics.merged() if not each.name.startswith(PREFIX)
        ]
        lines = chain.from_iterable(map(lines_of, ours + theirs))
        pieces = []
        while piece := "".join(islice(lines, _LINES_PER_TURN)):
            pieces.append(piece.encode(errors="replace"))
            await asyncio.sleep(0)
        return b"".join(pieces)

    async def _refresh_app_metrics(self) -> None:
        store = self._totals.app_metrics
        asked = set()
        for process in self._master.children.by_row.values():
            if process.is_promoted and process.id not in store.awaited:
                asked.add(process.id)
                process.channel.send(AskMetrics())
        store.awaited |= asked
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAIT):
                while asked & store.awaited:
                    store.updated.clear()
                    await store.updated.wait()

    def _own(self) -> Iterator[Metric]:
        lifecycle, workers = self._master.lifecycle, self._master.reports.workers()
        responses = dict(sorted(self._totals.tally.responses.items()))
        text = "Responses by status; 499 is a client that left."
        yield own_metric("requests_total", "counter", text, responses, "status")
        yield self._latency()
        for name, (field, text) in _BY_SLOT.items():
            summed: defaultdict[str, float] = defaultdict(float)
            for worker in workers:
                summed[worker.label] += getattr(worker, field)
            yield own_metric(name, "gauge", text, summed, "slot")
        lags = {each.label: _lag(each) for each in sorted(workers, key=_lag)}
        text = "The event loop's worst delay in the last seconds."
        yield own_metric("loop_lag_seconds", "gauge", text, lags, "slot")
        queues = self._master.listeners.accept_queues()
        yield own_metric("accept_queue", "gauge", "Connections that wait to be accepted.", queues, "address")
        yield by_state("workers", workers)
        text = "Workers replaced after a crash, a hang or recycling."
        yield own_metric("restarts_total", "counter", text, lifecycle.fleet.restarts)
        yield own_metric("ready", "gauge", "1 while /readyz answers 200.", int(lifecycle.ready))
        release = lifecycle.fleet.current.number if lifecycle.fleet.current else 0
        yield own_metric("release", "gauge", "The number of the serving release.", release)

    def _latency(self) -> Metric:
        totals = self._totals.tally
        name = f"{PREFIX}request_duration_seconds"
        count = sum(totals.responses.values())
        buckets = zip((*LATENCY_BOUNDS, "+Inf"), (*totals.at_most, count), strict=True)
        samples: dict[tuple[str, Labels], float] = {
            (f"{name}_bucket", (("le", str(le)),)): n for le, n in buckets
        }
        samples |= {(f"{name}_sum", ()): totals.seconds, (f"{name}_count", ()): count}
        return Metric(name, "histogram", "From a request's head to the end of its response.", samples)


def _lag(worker: WorkerStatus) -> float:
    return max(worker.lag, worker.blocked_for)
