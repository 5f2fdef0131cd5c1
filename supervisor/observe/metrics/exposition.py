"""Prometheus' text format."""

import re
from collections.abc import Iterator
from typing import NamedTuple

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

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
