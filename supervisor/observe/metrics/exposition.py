"""Prometheus' text format."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from supervisor.ipc.status import WorkerStatus

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

PREFIX = "asgi_supervisor_"

Labels = tuple[tuple[str, str], ...]

_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_:]|^(?=\d)")
_HELP_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n"})
_VALUE_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", '"': '\\"'})
_SPECIAL_VALUES = {"inf": "+Inf", "-inf": "-Inf", "nan": "NaN"}


class Metric(NamedTuple):
    name: str
    kind: str
    help: str
    samples: dict[tuple[str, Labels], float]


def lines_of(metric: Metric) -> Iterator[str]:
    name = _name(metric.name)
    yield f"# HELP {name} {metric.help.translate(_HELP_ESCAPES)}\n# TYPE {name} {metric.kind}\n"
    for (sample, labels), value in metric.samples.items():
        pairs = ",".join([f'{_name(label)}="{text.translate(_VALUE_ESCAPES)}"' for label, text in labels])
        number = repr(value)
        yield f"{_name(sample)}{f'{{{pairs}}}' if pairs else ''} {_SPECIAL_VALUES.get(number, number)}\n"


def _name(text: str) -> str:
    return text if text.isascii() and text.isidentifier() else _NOT_IN_A_NAME.sub("_", text)


def own_metric(
    name: str, kind: str, text: str, values: float | Mapping[Any, float], label: str = ""
) -> Metric:
    """One of the server's own, with a single value or with one for each value of `label`."""
    by_labels: dict[Labels, float] = (
        {((label, str(key)),): n for key, n in values.items()}
        if isinstance(values, Mapping)
        else {(): values}
    )
    return Metric(PREFIX + name, kind, text, {(PREFIX + name, labels): n for labels, n in by_labels.items()})


def by_state(name: str, processes: list[WorkerStatus]) -> Metric:
    states = ("starting", "ready", "serving", "draining", "ending", "waiting")
    counts = {state: sum(each.state == state for each in processes) for state in states}
    return own_metric(name, "gauge", "Processes by state.", counts, "state")
