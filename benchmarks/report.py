"""Figures, the targets that they are held to, and their output as Markdown."""

import operator
import os
import platform
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version

import psutil

OURS = "supervisor"
BEST_PEER = "best peer"
RELATIONS = {"over": operator.gt, "at least": operator.ge, "at most": operator.le, "under": operator.lt}
SIGNS = {"over": ">", "at least": "≥", "at most": "≤", "under": "<"}


class MeasurementError(Exception):
    """A server did not start or answered wrongly, so it gets no figure."""


@dataclass(frozen=True)
class Target:
    """A bound on our figure: a multiple of a peer's figure or, with no peer, the bound itself."""

    relation: str
    bound: float
    peer: str | None = None

    def __str__(self) -> str:
        return f"{SIGNS[self.relation]} {self.bound:g}" + (f"x {self.peer}" if self.peer else "")

    def judge(self, figures: dict[str, float]) -> tuple[str, bool] | None:
        """What we reached and whether that is enough, if it was measured."""
        peers = {name: figure for name, figure in figures.items() if name != OURS}
        peer = self.peer
        if peer == BEST_PEER and peers:
            peer = (max if self.relation in ("over", "at least") else min)(peers, key=peers.get)
        if OURS not in figures or (peer and peer not in peers):
            return None
        ours, unit = figures[OURS], peers[peer] if peer else 1
        met = RELATIONS[self.relation](ours, self.bound * unit)
        if not peer:
            return f"{round(ours, 2):g}", met
        return f"{ours / unit:.2f}x {peer}" if unit else f"{round(ours, 2):g} to {peer}'s 0", met


AHEAD = (Target("over", 1, BEST_PEER), Target("at least", 1.3, "uvicorn"))
"""The goal for any rate."""


@dataclass
class Row:
    """One measure: each server's samples, or the reason that it has none."""

    label: str
    targets: Sequence[Target] = ()
    decimals: int = 0
    summary: Callable[[list[float]], float] = statistics.median
    samples: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    failures: dict[str, str] = field(default_factory=dict)

    def add(self, server: str, sample: float) -> None:
        self.samples[server].append(sample)

    @property
    def figures(self) -> dict[str, float]:
        return {name: self.summary(each) for name, each in self.samples.items() if name not in self.failures}

    def cell(self, server: str) -> str:
        if server in self.failures:
            return "failed"
        return f"{self.figures[server]:,.{self.decimals}f}" if server in self.figures else "-"

    def verdict(self) -> list[str]:
        """Cells for what we reached, the targets that it meets, and the others."""
        reached, met, others = {}, [], []
        for target in self.targets:
            if not (outcome := target.judge(self.figures)):
                others.append(f"{target} (not measured)")
                continue
            figure, is_met = outcome
            reached[figure] = None
            if is_met:
                met.append(str(target))
            else:
                others.append(f"**{target}**")
        return [", ".join(reached), ", ".join(met), ", ".join(others)]


@contextmanager
def recording_failure(server: str, *rows: Row) -> Iterator[None]:
    """One server's failure goes in the table, and the others are still measured."""
    if sys.stderr.isatty():
        print(f"\033[K{server}: {rows[0].label}", end="\r", file=sys.stderr)
    try:
        yield
    except (MeasurementError, OSError, psutil.Error, subprocess.TimeoutExpired) as error:
        for row in rows:
            row.failures[server] = str(error) or type(error).__name__
    finally:
        if sys.stderr.isatty():
            print("\033[K", end="", file=sys.stderr, flush=True)


def print_heading(title: str, servers: Sequence[str], tools: Sequence[str] = ()) -> None:
    packages = ["asgi-supervisor" if name == OURS else name for name in servers]
    versions = [f"{name} {version(name)}" for name in [*packages, "uvloop", "httptools", "fastapi"]]
    versions += [f"{tool} {_search(r'([0-9]+[.][0-9.]+)', tool, '-v')}" for tool in tools]
    print(f"## {title}\n")
    print(f"Python {platform.python_version()}, {', '.join(versions)}.")
    print(
        f"{len(os.sched_getaffinity(0))} cores of {_search(r'Model name: *(.+)', 'lscpu')}"
        f" ({platform.machine()}), {psutil.virtual_memory().total / 1024**3:.0f} GiB,"
        f" {platform.system()} {platform.release()}.\n",
        flush=True,
    )


def print_results(
    caption: str, servers: Sequence[str], rows: Sequence[Row], notes: Sequence[str] = ()
) -> int:
    """Print the figures and the verdicts. Return the exit status: 1 if our server could not be measured."""
    _print_table([caption, *servers], [[row.label, *map(row.cell, servers)] for row in rows])
    if OURS in servers:
        print_verdicts("Measure", rows)
    failures = {(name, why): row.label for row in reversed(rows) for name, why in row.failures.items()}
    lines = [f"{name} failed ({label}): {why}" for (name, why), label in reversed(failures.items())]
    if lines or notes:
        print("".join(f"- {line}\n" for line in [*lines, *notes]), flush=True)
    return int(any(OURS in row.failures for row in rows))


def print_verdicts(caption: str, rows: Sequence[Row]) -> None:
    if verdicts := [[row.label, *row.verdict()] for row in rows if row.targets]:
        _print_table([caption, "Reached", "Met", "Missed"], verdicts)


def _print_table(header: list[str], body: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    for cells in [header, ["-" * width for width in widths], *body]:
        print("| " + " | ".join(map(str.ljust, cells, widths, strict=True)) + " |")
    print(flush=True)


def _search(pattern: str, *command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "LC_ALL": "C"})
    found = re.search(pattern, done.stdout + done.stderr)
    return found[1] if found else "unknown"
