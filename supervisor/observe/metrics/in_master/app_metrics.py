"""Merges the app's own metrics from all processes: counts are summed, and gauges labelled by slot."""

import asyncio
import math
from collections.abc import Iterator

from supervisor.observe.metrics.exposition import Labels, Metric
from supervisor.observe.metrics.messages import Family

_SUMMED = ("counter", "histogram", "summary")
_MAX_RETIRED_SAMPLES = 100_000


class AppMetricsStore:
    def __init__(self) -> None:
        self.updated = asyncio.Event()
        self.awaited: set[int] = set()
        """Children that were asked and have not answered."""
        self._living: dict[int, tuple[str, list[Family]]] = {}
        self._retired: dict[str, Metric] = {}
        """What dead processes had counted, so that no counter falls."""

    def update(self, child: int, slot: str, families: list[Family]) -> None:
        self._living[child] = slot, families
        self.awaited.discard(child)
        self.updated.set()

    def retire(self, child: int) -> None:
        self.awaited.discard(child)
        slot, families = self._living.pop(child, ("", []))
        is_full = sum(len(metric.samples) for metric in self._retired.values()) >= _MAX_RETIRED_SAMPLES
        for family in families:
            if family.kind in _SUMMED:
                _merge(self._retired, family, slot, only_known=is_full)

    async def merged(self) -> Iterator[Metric]:
        # Both are copied before any await, so that a process that exits meanwhile is counted exactly once.
        living = sorted(self._living.items())
        retired_metrics = {
            name: each._replace(samples=each.samples.copy()) for name, each in self._retired.items()
        }
        metrics: dict[str, Metric] = {}
        # The oldest come first, so that during a reload a slot's gauges are those of its new worker.
        for _, (slot, families) in living:
            for family in families:
                _merge(metrics, family, slot)
                await asyncio.sleep(0)
        for name, retired in retired_metrics.items():
            metric = metrics.setdefault(name, Metric(name, retired.kind, retired.help, {}))
            if metric.kind == retired.kind:
                for key, value in retired.samples.items():
                    metric.samples[key] = metric.samples.get(key, 0.0) + value
        return (_cumulative(each) if each.kind == "histogram" else each for each in metrics.values())


def _merge(metrics: dict[str, Metric], family: Family, slot: str, only_known: bool = False) -> None:
    name = family.name + {"counter": "_total", "info": "_info"}.get(family.kind, "")
    kind = family.kind if family.kind in _SUMMED else "untyped" if family.kind == "unknown" else "gauge"
    if name not in metrics or metrics[name].kind != kind:
        metrics[name] = Metric(name, kind, family.help, {})
    samples = metrics[name].samples
    for sample, labels, value in _per_bucket(family) if kind == "histogram" else family.samples:
        # A quantile cannot be summed.
        if kind in _SUMMED and "quantile" not in labels:
            key: tuple[str, Labels] = sample, tuple(sorted(labels.items()))
            if key in samples or not only_known:
                samples[key] = samples.get(key, 0.0) + value
        elif kind not in _SUMMED:
            name_of_slot = "worker_slot" if "slot" in labels else "slot"
            samples[sample, (*sorted(labels.items()), (name_of_slot, slot))] = value


# Releases may differ in a histogram's bounds. Counts of single buckets can be summed all the same, where
# cumulative ones cannot.


def _per_bucket(family: Family) -> Iterator[tuple[str, dict[str, str], float]]:
    below: dict[Labels, float] = {}
    for sample, labels, value in sorted(family.samples, key=lambda each: _bound(each[1].get("le"))):
        if "le" in labels:
            series = _series(tuple(sorted(labels.items())))
            value, below[series] = value - below.get(series, 0.0), value
        yield sample, labels, value


def _cumulative(metric: Metric) -> Metric:
    samples = {}
    below: dict[Labels, float] = {}
    for key in sorted(metric.samples, key=lambda each: (_series(each[1]), _place(*each))):
        samples[key] = metric.samples[key]
        if (series := _series(key[1])) != key[1]:
            samples[key] = below[series] = below.get(series, 0.0) + samples[key]
    return metric._replace(samples=samples)


def _series(labels: Labels) -> Labels:
    return tuple(pair for pair in labels if pair[0] != "le")


def _place(sample: str, labels: Labels) -> tuple[str, float]:
    return sample, _bound(dict(labels).get("le"))


def _bound(text: str | None) -> float:
    try:
        return float(text or "inf")
    except ValueError:
        return math.inf
